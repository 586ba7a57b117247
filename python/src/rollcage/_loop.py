"""An event loop on a thread of its own, for callers that have none, or are inside one."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

CLEAN_UP_S = 30.0

_lock = threading.Lock()
# By process, since a fork has its parent's loop and not the thread that runs it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def start(work: Coroutine[Any, Any, T]) -> "Future[T]":
    with _lock:
        if os.getpid() not in _loops:
            _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_loops[os.getpid()].run_forever, name="rollcage", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loops[os.getpid()])


@contextmanager
def running(work: Coroutine[Any, Any, T]) -> Iterator["Future[T]"]:
    """If the block is left early, as on Ctrl-C, the work is cancelled and may clean up first."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = start(watched())
    try:
        yield future
    finally:
        if future.cancel():
            ended.wait(CLEAN_UP_S)


def run(work: Coroutine[Any, Any, T]) -> T:
    with running(work) as future:
        return future.result()
