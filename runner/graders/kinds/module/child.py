"""The program that runs a user's Python function, in a process of its own. It speaks as child.ts does."""

from __future__ import annotations

import asyncio
import importlib.util
import inspect
import json
import math
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

USUAL_NAMES = ("grade", "compute_score", "reward_func", "reward_fn", "reward")
RECORD_CHARS = 1000
OUTAGE_NAMES = ("Connect", "RateLimit", "gaierror")
# A reply can bring about any other status, or a timeout, and must not erase its grade by that.
OUTAGE_STATUSES = (401, 429, 502, 503)

channel = socket.socket(fileno=int(os.environ.pop("NODE_CHANNEL_FD")))
channel.setblocking(True)
channel.set_inheritable(False)
inbox: queue.Queue[dict[str, Any]] = queue.Queue()
one_command = threading.Lock()


def listen() -> None:
    try:
        for line in channel.makefile("rb"):
            inbox.put(json.loads(line))
    finally:
        # It leads a process group, which must not outlive a runner that was killed.
        os.killpg(0, signal.SIGKILL)


def plain(value: Any) -> Any:
    """NumPy's and torch's values as JSON. The rest, NaN too, becomes text, which no reward can be."""
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, (str, int)) else repr(value)


def send(**message: Any) -> None:
    sys.stdout.flush()
    channel.sendall(json.dumps(plain(message)).encode() + b"\n")


def run(command: str, **options: Any) -> Any:
    with one_command:
        send(type="run", id=0, request={**options, "command": command})
        return inbox.get()["ran"]


def load(path: Path, name: str | None) -> Callable[..., Any]:
    # A file in a package can import its neighbours by relative names.
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path[0] = str(root)
    if root == path.parent:
        spec = importlib.util.spec_from_file_location("rollcage_grader", path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.append(str(path.parent))
        module = importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    found: dict[str, Callable[..., Any]] = {key: each for key, each in vars(module).items() if callable(each)}
    own = [key for key, each in found.items() if inspect.isfunction(each) and each.__module__ == module.__name__]
    usual = [key for key in USUAL_NAMES if key in found]
    choices = [name] if name else [key for key in usual if key in own] or [k for k in own if k[0] != "_"] or usual
    if len(choices) != 1 or choices[0] not in found:
        raise ValueError(f"name its function, as in {path.name}:NAME; it has {', '.join(own) or 'none'}")
    return found[choices[0]]


def whole_text(episode: dict[str, Any]) -> str:
    """The last reply with its reasoning, which trainers' functions reward the form of."""
    last: dict[str, Any] = next((each for each in reversed(episode["messages"]) if each["role"] == "assistant"), {})
    content, reasoning = last.get("content") or "", last.get("reasoning_content")
    # A call can hold the answer, whatever the text beside it says.
    text = "".join(content.rpartition("</think>")[:2]) + episode["reply"] if last.get("tool_calls") else content
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{text}" if reasoning else text


def arguments_for(function: Callable[..., Any], episode: dict[str, Any]) -> dict[str, Any]:
    """By the names of its parameters. Those of `**kwargs` are the row's columns, as in TRL."""
    parameters = inspect.signature(function).parameters
    data, text, prompt = episode["data"], whole_text(episode), episode["task"]["prompt"]
    columns = data if isinstance(data, dict) else {}
    if "completions" in parameters:
        is_chat = not isinstance(columns.get("prompt"), str)
        chat = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
        completion = [{"role": "assistant", "content": text}] if is_chat else text
        one = {**columns, "prompts": columns.get("prompt", chat), "completions": completion}
        offered: dict[str, Any] = {key: [each] for key, each in one.items()}
        rest = {key: each for key, each in offered.items() if key != "prompt"}
    else:
        texts = dict.fromkeys(("solution_str", "completion", "response"), text)
        verl: dict[str, Any] = {"data_source": None, "extra_info": {}, "ground_truth": None if columns else data}
        # A row can have a `response` of its own, which is not the policy's.
        offered = {"prompt": prompt, **verl, **columns, **episode, **texts, "run": run}
        rest = columns
    named = {key: each for key, each in parameters.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    lacking = [key for key, each in named.items() if key not in offered and each.default is each.empty]
    if lacking:
        raise ValueError(f"nothing is called {lacking[0]}, which it takes; there are {', '.join(sorted(offered))}")
    takes_rest = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    extra = {key: offered[key] for key in rest} if takes_rest else {}
    return {**extra, **{key: offered[key] for key in named if key in offered}}


def clipped(value: Any) -> Any:
    """A record often quotes the reply, whose length must not cost it its grade."""
    text = json.dumps(value)
    return value if len(text) <= RECORD_CHARS else text[:RECORD_CHARS]


def as_result(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        return as_result(value[0])
    if isinstance(value, dict) and "score" in value and "reward" not in value:
        # verl's form, whose other keys are for the record.
        info = {key: clipped(each) for key, each in value.items() if key != "score"}
        return {"reward": as_result(value["score"]), "info": info}
    if isinstance(value, dict) and "reward" in value:
        return {**value, "reward": as_result(value["reward"])}
    return int(value) if isinstance(value, bool) else value


def grade(order: dict[str, Any]) -> Any:
    function = load(Path(order["path"]), order.get("function"))
    if order["input"] is None:
        return None
    result = function(**arguments_for(function, order["input"]))
    return as_result(plain(asyncio.run(result) if inspect.iscoroutine(result) else result))


def is_outage(error: BaseException) -> bool:
    """A service of its own is down. Another reply cannot show that, since it may be graded without the service."""
    chain: list[BaseException] = []
    each: BaseException | None = error
    while each is not None and each not in chain:
        chain.append(each)
        # urllib wraps an error with no `from`. Any other context is an error that was dealt with.
        each = each.__cause__ or (each.__context__ if each.__context__ in each.args else None)
    # As openai, aiohttp and urllib have it, and then requests and httpx.
    holders = [*chain, *(getattr(each, "response", None) for each in chain)]
    statuses = [getattr(each, name, None) for each in holders for name in ("status_code", "status")]
    if any(isinstance(status, int) and status in OUTAGE_STATUSES for status in statuses):
        return True
    return any(mark in kind.__name__ for each in chain for kind in type(each).__mro__ for mark in OUTAGE_NAMES)


if __name__ == "__main__":
    threading.Thread(target=listen, daemon=True).start()
    try:
        send(type="result", result=grade(inbox.get()))
    except Exception as error:
        traceback.print_exc()
        send(type="error", message=f"{type(error).__name__}: {error}", isOutage=is_outage(error))
