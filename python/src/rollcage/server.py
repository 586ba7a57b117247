"""Starts `rollcage serve` as a child process."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ._command import find_command
from .client import AsyncClient
from .engine import EngineServer
from .errors import RollcageError
from .sync import Client

STOP_S = 60


def _flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        for item in value if isinstance(value, Sequence) and not isinstance(value, str) else [value]:
            # Joined to its flag, a value that starts with a dash is still a value.
            flag = f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}="
            if item is True:
                yield flag.rstrip("=")
            elif item is False:
                yield "--no-" + flag.strip("-=")
            elif item is not None:
                yield flag + (json.dumps(dict(item)) if isinstance(item, Mapping) else str(item))


def _refuse_to_block(engine: EngineServer) -> None:
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is engine.loop:
            raise RollcageError(
                "this would block the engine's own loop: use `await asyncio.to_thread(LocalServer, ...)`"
            )


class LocalServer:
    """Returns once the server is ready. It ends on `close`, or with this process, however that ends.

    `settings` are the recipe's keys, and win over it. `engine` can be a running `EngineServer`.
    """

    def __init__(self, recipe: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.admin_key = os.environ.get("ROLLCAGE_ADMIN_KEY", "").strip() or secrets.token_hex(16)
        # Keys stay off the command line, which any user of the machine can read.
        keys = {"ROLLCAGE_ADMIN_KEY": self.admin_key}
        if isinstance(engine := settings.get("engine"), EngineServer):
            _refuse_to_block(engine)
            keys["ROLLCAGE_ENGINE_KEY"] = engine.key
            settings = {**settings, "engine": engine.url.partition("?")[0], "engine_kind": "shim"}
        self._last_lines: deque[str] = deque(maxlen=20)
        recipes = [] if recipe is None else [os.path.abspath(recipe)]
        try:
            self._process = subprocess.Popen(
                [*find_command(), "serve", *recipes, *_flags({"port": 0, **settings}), "--until-eof"],
                env={**os.environ, **keys},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                # Ctrl-C is the trainer's to handle, and it may want to cancel its groups first.
                start_new_session=True,
            )
        except OSError as error:
            raise RollcageError(f"the rollcage command could not be started: {error}") from error
        self._reader = threading.Thread(target=self._relay_log, daemon=True)
        self._reader.start()
        try:
            # Its only line of output, which no log setting changes.
            ready = next(iter(self._process.stdout or ()), None)
            if ready is None:
                self._reader.join(STOP_S)
                raise RollcageError("the server did not start:\n" + "".join(self._last_lines).rstrip())
            self.url: str = json.loads(ready)["url"]
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    def client(self, retry_s: float = 10.0) -> Client:
        return Client(self.url, self.admin_key, retry_s=retry_s)

    def async_client(self, retry_s: float = 10.0) -> AsyncClient:
        return AsyncClient(self.url, self.admin_key, retry_s=retry_s)

    def close(self) -> None:
        """Ends its sandboxes. Unfinished groups stay in the store, and the next server on it runs them."""
        self._process.terminate()
        try:
            self._process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._reader.join(STOP_S)
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()

    def __enter__(self) -> "LocalServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _relay_log(self) -> None:
        for line in self._process.stderr or ():
            self._last_lines.append(line)
            # The pipe must be drained even when our own standard error has been closed.
            with suppress(OSError, ValueError):
                sys.stderr.write(f"[rollcage] {line}")
