"""Tests one function, and exits with 0 only when the test has run to its end.

The code under test runs in a second process, and only plain values cross between the two.
So it cannot pass by exiting early, by patching the test or by returning an object that equals everything.
"""

from __future__ import annotations

import ctypes
import json
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path
from typing import Any

PR_SET_DUMPABLE = 4
VALUE_TYPES = {
    "builtins": {"complex", "range", "int", "float", "str", "list", "set", "dict"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
}


class ValueReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in VALUE_TYPES.get(module, ()):
            raise TypeError(f"the function returned a {module}.{name}, which is not a plain value")
        return super().find_class(module, name)


def serve(file: str, name: str) -> None:
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the code reads or prints must not touch the two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    module = sys.modules["solution"] = types.ModuleType("solution")
    exec(compile(Path(file).read_bytes(), file, "exec"), module.__dict__)
    while calls.peek():
        args, kwargs = pickle.load(calls)
        results.write(pickle.dumps(getattr(module, name)(*args, **kwargs), protocol=4))
        results.flush()


def check(case_path: Path) -> None:
    case = json.loads(case_path.read_text(encoding="utf-8"))
    # The expected values must be out of the other process's reach, on disk and in memory.
    case_path.unlink()
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)

    command = [sys.executable, "-I", __file__, "serve", case["file"], case["function"]]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def candidate(*args: object, **kwargs: object) -> object:
        assert worker.stdin and worker.stdout
        worker.stdin.write(pickle.dumps((args, kwargs), protocol=4))
        worker.stdin.flush()
        return ValueReader(worker.stdout).load()

    scope: dict[str, object] = {"__name__": "test"}
    exec(case["helpers"], scope)
    scope[case["function"]] = candidate
    try:
        exec(case["test"], scope)
    except (EOFError, BrokenPipeError):
        sys.exit("the code under test ended before the checks did")
    finally:
        worker.kill()
    print("all checks passed")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2], sys.argv[3])
    else:
        check(Path(sys.argv[2]))
