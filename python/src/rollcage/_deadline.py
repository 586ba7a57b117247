"""The end of a caller's wait."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._http import on_bytes
from .errors import Timeout

T = TypeVar("T")

POLL_S = 20.0
# The server ends a wait on time. This is for its reply to arrive, so that a timeout of 0 still asks once.
GRACE_S = 5.0


class Deadline:
    def __init__(self, timeout_s: float | None) -> None:
        if timeout_s is not None and math.isnan(timeout_s):
            raise ValueError("timeout_s must be a number or None, and is nan")
        self._timeout_s = math.inf if timeout_s is None else max(0.0, timeout_s)
        self._at = time.monotonic() + self._timeout_s
        self._heard_at = -math.inf

    @property
    def poll_s(self) -> float:
        """How long the next request may ask the server to wait."""
        return min(POLL_S, max(0.0, self._at - time.monotonic()))

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._at

    def missed(self, what: str, *ids: str) -> Timeout:
        return Timeout(f"after {self._timeout_s:g} s, {what}", ids)

    async def bound(self, work: Awaitable[T], late: Callable[[], Timeout]) -> T:
        """Holds the deadline also against a server that is silent or away.

        A reply that is arriving is not cut off, or a caller who polls would never get a large one.
        """
        listening = on_bytes.set(self._hear)
        task = asyncio.ensure_future(work)
        on_bytes.reset(listening)
        try:
            while not task.done():
                left_s = max(self._at, self._heard_at) + GRACE_S - time.monotonic()
                if left_s <= 0:
                    raise late()
                # Not `wait_for`: before Python 3.12 it swallows a cancellation that comes together with the answer.
                await asyncio.wait([task], timeout=None if math.isinf(left_s) else left_s)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def until(self, ask: Callable[[float], Awaitable[T | None]], late: Callable[[], Timeout]) -> T:
        """Asks, with the seconds that the server may wait, until there is an answer."""
        while (answer := await self.bound(ask(self.poll_s), late)) is None:
            if self.has_passed:
                raise late()
        return answer

    def _hear(self) -> None:
        self._heard_at = time.monotonic()
