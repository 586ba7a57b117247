"""Runs rows' scripts as swebench's harness does, and prints the logs with swebench's own verdicts.

Standard input is {folder, row, parsers, variants}. A variant is the files that stand for a model's patch. The lists of
tests are made as SWE-bench's were, from the variants "fixed" and "buggy".
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from swebench.harness import grading
from swebench.harness.utils import make_test_spec


def run(folder: Path, row: dict[str, Any], files: dict[str, str]) -> Path:
    work = folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    for name, text in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    log = folder / f"{len(list(folder.iterdir()))}.log"
    with log.open("w") as output:
        command = ["bash", "--norc", "-c", make_test_spec(row).eval_script]
        subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False)
    return log


def with_lists(row: dict[str, Any], buggy: Path, fixed: Path) -> dict[str, Any]:
    before, after = (grading.get_logs_eval(make_test_spec(row), str(log))[0] for log in (buggy, fixed))
    passing = [name for name in after if grading.test_passed(name, after)]
    return {
        **row,
        "FAIL_TO_PASS": [name for name in passing if not grading.test_passed(name, before)],
        "PASS_TO_PASS": [name for name in passing if grading.test_passed(name, before)],
    }


def verdict(row: dict[str, Any], log: Path) -> dict[str, Any]:
    spec = make_test_spec(row)
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    report = grading.get_eval_report(spec, prediction, str(log), include_tests_status=True)[spec.instance_id]
    statuses = grading.get_logs_eval(spec, str(log))[0]
    tests = report.get("tests_status")
    lists = ("FAIL_TO_PASS", "PASS_TO_PASS")
    return {
        "resolved": report["resolved"],
        "resolution": grading.get_resolution_status(tests) if tests else "VOID",
        "seen": [f"{key} {statuses.get(name, 'absent')}" for key in lists for name in row[key] if tests],
    }


def main() -> None:
    job = json.load(sys.stdin)
    base = {**job["row"], "FAIL_TO_PASS": [], "PASS_TO_PASS": [], "log_parser": job["parsers"][0]}
    logs = {name: run(Path(job["folder"]), base, files) for name, files in job["variants"].items()}
    rows = [with_lists({**base, "log_parser": parser}, logs["buggy"], logs["fixed"]) for parser in job["parsers"]]
    cases = [
        {"variant": name, "row": row, "log": log.read_bytes().decode(), **verdict(row, log)}
        for row in rows
        for name, log in logs.items()
    ]
    json.dump(cases, sys.stdout)


main()
