"""Turns a row of a trainer's data set into a task."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from .errors import ApiError, RollcageError
from .types import Task

TASK_COLUMN = "rollcage_task"
CHECKOUT = "/testbed"


def task_of(columns: Mapping[str, Any], messages: Any) -> Task:
    """The row's own task, or else the one that uni-agent's columns describe."""
    own = _plain(columns.get(TASK_COLUMN))
    if isinstance(own, str) and own.lstrip().startswith("{"):
        try:
            return dict(json.loads(own))
        except ValueError as error:
            raise RollcageError(f"{TASK_COLUMN} starts as JSON does, but is not valid: {error}") from error
    if own is not None:
        return own if isinstance(own, dict) else str(own)
    if described := (_plain(columns.get("extra_info")) or {}).get("tools_kwargs"):
        return _from_uni_agent(described, _plain(messages))
    raise RollcageError(f"a row needs the column {TASK_COLUMN}, or uni-agent's extra_info.tools_kwargs")


def refusal(task: Task, error: ApiError) -> RollcageError:
    """The server's error, with the task that caused it."""
    if isinstance(task, str):
        return RollcageError(f"the task {task!r} was refused: {error}")
    grader = task.get("grader")
    needs = {"image": task.get("image"), "grader": grader.get("kind") if isinstance(grader, Mapping) else None}
    listed = "".join(f", {name} {value}" for name, value in needs.items() if value)
    return RollcageError(f"the task {task.get('id')!r}{listed}, was refused: {error}")


def _plain(value: Any) -> Any:
    """Arrow gives each row the keys of all rows, with None where it had none."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def _section(value: Any, path: str, *known: str) -> dict[str, Any]:
    """An unknown key is refused, since ignoring it could change what the row means."""
    if not isinstance(value, dict):
        raise RollcageError(f"extra_info.{path} must be a mapping")
    if unknown := sorted(set(value) - set(known)):
        raise RollcageError(f"extra_info.{path} has keys that cannot be honoured: {', '.join(unknown)}")
    return value


def _from_uni_agent(described: Any, messages: Any) -> Task:
    """The grader keeps the row's name for it and all its data, so a server without that grader refuses the task."""
    if "task" in described:
        _section(described, "tools_kwargs", "task")
        rules = _section(described["task"], "tools_kwargs.task", "name", "sandbox", "prompt", "metadata")
        image = _section(rules.get("sandbox", {}), "tools_kwargs.task.sandbox", "image").get("image")
        messages, setup = rules.get("prompt", messages), None
    else:
        _section(described, "tools_kwargs", "env", "reward")
        rules = _section(described.get("reward"), "tools_kwargs.reward", "name", "metadata")
        env = _section(described.get("env", {}), "tools_kwargs.env", "image", "deployment", "post_setup_cmd")
        deployment = _section(env.get("deployment", {}), "tools_kwargs.env.deployment", "image")
        image, setup = env.get("image") or deployment.get("image"), env.get("post_setup_cmd") or None
    instance = rules.get("metadata", {})
    if isinstance(instance, dict):
        instance = instance.get("ground_truth", instance)
    if not rules.get("name") or not isinstance(instance, dict):
        raise RollcageError("extra_info.tools_kwargs must name a grader, and give its metadata as a mapping")
    # The row's messages describe the tools of uni-agent's own agent, which another agent does not have.
    prompt = instance.get("problem_statement") or _first_request(messages)
    return {
        "id": instance.get("instance_id") or hashlib.sha256(prompt.encode()).hexdigest()[:12],
        "prompt": prompt,
        "image": image,
        "workdir": CHECKOUT,
        "setup": setup,
        "grader": {**instance, "kind": rules["name"]},
    }


def _first_request(messages: Any) -> str:
    if isinstance(messages, str):
        return messages
    content = next((message.get("content") for message in messages or [] if message.get("role") == "user"), None)
    if not isinstance(content, str):
        raise RollcageError("the row's prompt needs a user message that is plain text")
    return content
