"""Prints what Harbor itself makes of task folders, or of reward files. Takes which, and a JSON list on stdin."""

import asyncio
import hashlib
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import AsyncMock, Mock

from harbor.environments.definition import parse_dockerfile_workdir
from harbor.models.task.config import TaskOS
from harbor.models.task.task import Task
from harbor.models.trial.paths import TrialPaths
from harbor.verifier.verifier import Verifier


def read_task(folder):
    task = Task(folder)
    agent, verifier, environment = task.config.agent, task.config.verifier, task.config.environment
    usual = environment.resolve_baseline()
    policies = {"agent": agent.explicit_phase_policy() or usual, "grading": verifier.explicit_phase_policy() or usual}
    workdir = environment.workdir or parse_dockerfile_workdir(task.paths.environment_dir / "Dockerfile")
    tests = task.paths.tests_dir
    return {
        "id": task.name,
        "prompt": task.instruction,
        "workdir": workdir and str(Path(workdir)),
        "agent_timeout_s": agent.timeout_sec,
        "timeout_s": verifier.timeout_sec,
        "env": verifier.env,
        "network": [stage for stage, policy in policies.items() if policy.network_mode == "public"],
        "resources": {"cpus": environment.cpus, "memory_mb": environment.memory_mb, "disk_mb": environment.storage_mb},
        "tests": {
            str(path.relative_to(tests)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in tests.rglob("*")
            if path.is_file() and path != task.paths.test_path
        },
    }


def read_reward(case):
    """Harbor's own verifier, on a stand-in for a container whose tests write these files."""
    with tempfile.TemporaryDirectory() as folder:
        paths = TrialPaths(trial_dir=Path(folder))
        paths.mkdir()
        for name, text in case["files"].items():
            (paths.verifier_dir / name).write_text(text)
        container = Mock(os=TaskOS.LINUX, exec=AsyncMock(return_value=Mock(return_code=0)), upload_dir=AsyncMock())
        try:
            return asyncio.run(Verifier(Task(case["task"]), paths, container).verify()).rewards
        except Exception as error:
            return type(error).__name__


read = {"tasks": read_task, "rewards": read_reward}[sys.argv[1]]
json.dump([read(each) for each in json.load(sys.stdin)], sys.stdout)
