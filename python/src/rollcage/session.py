"""A session for an agent that runs in a harness of your own."""

import asyncio
import logging
import math
import uuid
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, SupportsFloat

from typing_extensions import Self

from . import _loop
from ._deadline import Deadline
from ._http import Server, to_json
from .errors import RollcageError
from .types import SessionOptions, SessionState

log = logging.getLogger("rollcage")

ROUTE = "/rollouts/sessions"
LEASE_S = 300.0
RENEWALS_PER_LEASE = 4
ERROR_HEADER = "x-rollcage-error"
# The gateway's refusals that the policy brings about, and the outcome that a runner gives for each.
POLICY_OUTCOMES = {"budget_exhausted": "budget_exhausted", "context_length_exceeded": "agent_failed"}


def _policy_outcome(error: BaseException | None) -> str | None:
    """Finds such a refusal in an HTTP client's error, also under a framework's own errors and in a task group's."""
    waiting, seen = [error], set()
    while waiting:
        if not isinstance(each := waiting.pop(), Exception) or id(each) in seen:
            continue
        seen.add(id(each))
        for holder in (getattr(each, "response", None), each):
            headers: Any = getattr(holder, "headers", None)
            if hasattr(headers, "get") and (outcome := POLICY_OUTCOMES.get(headers.get(ERROR_HEADER))):
                return outcome
        waiting += [each.__cause__ or each.__context__, *getattr(each, "exceptions", ())]
    return None


class _Session:
    # A misspelt `reward` must not pass in silence.
    __slots__ = ("_renewing", "_request", "_reward", "_server", "_state", "info")

    def __init__(self, server: Server, options: SessionOptions) -> None:
        request: dict[str, Any] = {"lease_s": LEASE_S, **options}
        names = {key: name for key in ("group_id", "task_id") if (name := request.pop(key, None)) is not None}
        metadata: Mapping[str, Any] = request.get("metadata", {})
        self._request = {**request, "metadata": {**metadata, **names}}
        self._server = server
        self._state: SessionState | None = None
        self._reward: float | None = None
        self._renewing: Future[None] | None = None
        self.info: dict[str, Any] = {}
        """Small facts to keep with the reward."""

    @property
    def state(self) -> SessionState:
        """Its ids, and after the block its `outcome` and `detail`."""
        if self._state is None:
            raise RollcageError("the session is not open: use it in a `with` block")
        return self._state

    @property
    def base_url(self) -> str:
        """For the client of any vendor, with any API key."""
        state = self.state
        # The server cannot know of a proxy's scheme or prefix.
        return state.base_url if state.gateway else f"{self._server.name.rstrip('/')}/sessions/{state.session_id}/v1"

    @property
    def reward(self) -> float | None:
        """Yours to set. After the block it is what was recorded, which is None if the agent had no fair try."""
        return self._reward

    @reward.setter
    def reward(self, reward: SupportsFloat | None) -> None:
        if self.state.outcome is not None:
            raise RollcageError("the session has ended: set its reward inside the block")
        if reward is not None and not isinstance(reward, SupportsFloat):
            raise TypeError(f"a reward must be a number or None, and is {reward!r}")
        if reward is not None and not math.isfinite(reward):
            raise ValueError(f"a reward must be finite, and is {reward}")
        self._reward = None if reward is None else float(reward)

    async def _open(self) -> None:
        if self._state is not None:
            raise RollcageError("a session has one block: ask the client for another")
        await self._begin(self._request)
        # On a thread of its own, since an agent can block the caller's loop.
        self._renewing = _loop.start(self._keep_renewing())

    async def _restart(self) -> None:
        state = self.state
        if state.outcome is not None:
            raise RollcageError("the session has ended: restart it inside the block")
        metadata = {**self._request["metadata"], "group_id": state.group_id}
        await self._begin({**self._request, "metadata": metadata, "member": state.member})
        self._reward, self.info = None, {}

    async def _begin(self, request: Mapping[str, Any]) -> None:
        self._state = SessionState.model_validate(await self._server.call(ROUTE, {**request, "id": uuid.uuid4().hex}))

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._request["lease_s"] / RENEWALS_PER_LEASE)
            with suppress(RollcageError):
                await self._server.call(f"{ROUTE}/renew", {"id": self.state.id})

    async def _close(self, error: BaseException | None) -> None:
        try:
            # Shielded, since some frameworks go on cancelling a task at every await.
            await asyncio.shield(self._score() if error is None else self._abandon(error))
        finally:
            if self._renewing:
                self._renewing.cancel()

    async def _score(self) -> None:
        try:
            to_json(self.info)
        except (TypeError, ValueError) as error:
            await self._abandon(error)
            raise
        await self._end({"reward": self._reward, **({"info": self.info} if self.info else {})})
        if self._reward is None:
            log.warning("the episode %s has no reward: %s", self.state.episode_id, self.state.detail)

    async def _abandon(self, error: BaseException) -> None:
        """Its own failure must not hide the error that led to it. The lease then ends the session."""
        outcome = "runner_lost" if isinstance(error, Exception) else "cancelled"
        ending: dict[str, Any] = {"reward": None, "outcome": outcome, "detail": f"its harness raised {error!r}"[:1000]}
        # With no reward for this, a policy could erase a failure by talking until it was refused.
        if own_outcome := _policy_outcome(error):
            ending |= {"reward": self._reward or 0, "outcome": own_outcome}
        self._reward = None
        deadline = Deadline(_loop.CLEAN_UP_S)
        with suppress(RollcageError):
            await deadline.bound(self._end(ending), lambda: deadline.missed("the session has not ended"))

    async def _end(self, ending: Mapping[str, Any]) -> None:
        # It can have to wait for a shard that is down.
        reply = await self._server.call(f"{ROUTE}/end", {"id": self.state.id, **ending}, silence_s=None)
        self._state = SessionState.model_validate(reply)
        self._reward = self._state.reward


class AsyncSession(_Session):
    """What `AsyncClient.session` gives."""

    __slots__ = ()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await self._close(error)

    async def restart(self) -> None:
        """Begins the episode again, with a new `base_url`. Nothing of the attempt so far is trained."""
        await self._restart()


class Session(_Session):
    """What `Client.session` gives."""

    __slots__ = ()

    def __enter__(self) -> Self:
        _loop.run(self._open())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        _loop.run(self._close(error))

    def restart(self) -> None:
        """Begins the episode again, with a new `base_url`. Nothing of the attempt so far is trained."""
        _loop.run(self._restart())
