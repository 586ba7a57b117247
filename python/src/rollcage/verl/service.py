"""The Ray actor that owns the Rollcage server."""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

from .._baselines import Entry, entries
from .._dataset_rows import refusal
from .._routes import RouteFiller
from ..client import AsyncClient
from ..engine import EngineServer
from ..errors import ApiError, RollcageError
from ..server import LocalServer
from ..types import Group, GroupOptions, Purpose, Task
from .plan import Plan
from .sampler import Sampler

log = logging.getLogger("rollcage")

GROUPS_PER_REPORT = 100


@dataclass(frozen=True)
class Result:
    entry: Entry
    steps: tuple[int, int]
    """The oldest and newest weights that sampled the episode."""
    training: bool
    filler: Any
    """With routing replay, one position's routes for a training placeholder."""


@dataclass
class _Pending:
    results: "asyncio.Task[list[Result]]"
    unclaimed: int


class Service:
    def __init__(self, plan: Plan, server_manager: Any, *, needs_reward: bool) -> None:
        self._plan = plan
        self._sampler = Sampler(plan, server_manager)
        self._filler = RouteFiller(plan.model)
        self._needs_reward = needs_reward
        self._pending: dict[str, _Pending] = {}
        self._batches = 0
        self._tokens: Counter[str] = Counter()

    async def start(self) -> AsyncClient:
        plan = self._plan
        engine = EngineServer(
            self._sampler.generate,
            context_length=plan.context_length,
            logprobs_mode=plan.logprobs_mode,
            gives_routes=plan.replays_routes,
            takes_images=self._sampler.vision is not None,
        )
        self._engine = await engine.__aenter__()
        self._server = await asyncio.to_thread(LocalServer, plan.recipe, **{**plan.settings, "engine": engine})
        self._client = self._server.async_client()
        # verl hands out again what an earlier run left unfinished.
        await self._client.start_afresh()
        return self._client

    async def stop(self) -> None:
        await asyncio.to_thread(self._server.close)
        await self._engine.__aexit__()

    async def submit(self, work: list[tuple[Task, GroupOptions]]) -> list[str]:
        self._batches += 1
        self._sampler.begin_batch(self._batches)
        group_ids = []
        for task, options in work:
            try:
                group_id = str(await self._client.submit(task, **options))
            except ApiError as error:
                raise refusal(task, error) from error
            self._pending[group_id] = _Pending(asyncio.create_task(self._collect(group_id)), options["n"])
            group_ids.append(group_id)
        return group_ids

    async def claim(self, group_id: str, index: int) -> Result:
        """Each episode is claimed once. It waits for the whole group, which decides the baseline."""
        pending = self._pending[group_id]
        pending.unclaimed -= 1
        if not pending.unclaimed:
            del self._pending[group_id]
        return (await asyncio.shield(pending.results))[index]

    async def health(self, purpose: Purpose, prefix: str) -> dict[str, float]:
        return await self._client.health(purpose=purpose, prefix=prefix)

    async def _collect(self, group_id: str) -> list[Result]:
        group = await self._client.wait(group_id)
        await self._client.acknowledge(group)
        self._report_share(group)
        self._filler.note(group)
        results = [self._result(entry, training=group.purpose == "train") for entry in entries(group)]
        if lost := [result.entry.episode for result in results if not result.entry.scored]:
            causes = "; ".join(sorted({f"{episode.outcome} ({group.error or episode.detail})" for episode in lost}))
            message = f"{len(lost)} of {len(results)} episodes of {group.task_id!r} have no reward: {causes}"
            if self._needs_reward and group.purpose == "train" and len(lost) == len(results):
                # verl marks the group as failed, and can draw another prompt in its place.
                raise RollcageError(message)
            log.warning(message)
        return results

    def _result(self, entry: Entry, *, training: bool) -> Result:
        filler = self._filler.position() if training and self._plan.replays_routes and not entry.rows else None
        return Result(entry, self._sampler.take_steps(entry.episode.session_id), training, filler)

    def _report_share(self, group: Group) -> None:
        """The v1 trainer takes no metrics from a training rollout, so the log has to do."""
        tokens = self._tokens
        if group.purpose == "train" and self._plan.rows != "all":
            tokens.update(groups=1, sampled=group.sampled_tokens, delivered=group.delivered_tokens)
            if tokens["groups"] % GROUPS_PER_REPORT == 1:
                log.warning(
                    "rows=%s has delivered %d of %d sampled tokens",
                    self._plan.rows,
                    tokens["delivered"],
                    tokens["sampled"],
                )
