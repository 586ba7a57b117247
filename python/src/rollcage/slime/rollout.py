"""Runs their own rollout loop, with Rollcage playing the episodes, and paused between rollouts."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from .._baselines import Entry, entries
from .._dataset_rows import refusal, task_of
from .._health import PREFIX, group_id_of
from ..errors import ApiError, RollcageError
from ..server import LocalServer
from ..types import GroupOptions, Sampling, Task
from .frameworks import MilesLoop, SlimeLoop, is_miles, their
from .logprobs import records_of, start_checker
from .plan import GENERATE, check, checks_logprobs, plan_of
from .samples import REPORT, entry_of, fill, metrics_of, rows_of, take_entries
from .workers import Replicas, find_workers, name_at_launch

log = logging.getLogger("rollcage")

# They tell no hook of an abort, and only set a flag.
WATCH_S = 0.05

_service: "Service | None" = None


def generate_rollout(args: Any, rollout_id: int, data_source: Any, evaluation: bool = False) -> Any:
    """For `--rollout-function-path`."""
    global _service
    _service = _service or Service(args, data_source)
    return _service.evaluate(rollout_id) if evaluation else _service.train(rollout_id)


async def generate(args: Any, sample: Any, sampling_params: Mapping[str, Any], evaluation: bool = False) -> Any:
    """The generate hook, which `generate_rollout` gives to their loop."""
    if not _service:
        raise RollcageError("give --rollout-function-path rollcage.slime.generate_rollout, which sets this hook")
    return await _service.play(sample, sampling_params, evaluation)


class Service:
    def __init__(self, args: Any, data_source: Any) -> None:
        check(args)
        args.custom_generate_function_path = GENERATE
        self._args = args
        self._loop = (MilesLoop if is_miles(args) else SlimeLoop)(args, data_source)
        self._plan = plan_of(args, has_processor=self._loop.state.processor is not None)
        self._on_their_loop = their(args, "utils.async_utils").run
        # Miles can start an evaluation while it samples the next rollout.
        self._turn = asyncio.Lock()
        # By their `group_index`, until each episode is claimed. With --partial-rollout, that can take several rollouts.
        self._groups: dict[int, asyncio.Task[list[Entry]]] = {}
        urls, _ = self._on_their_loop(find_workers(args))
        name = self._on_their_loop(name_at_launch(urls[0]))
        self.server = LocalServer(self._plan.recipe, **{"engine_model": name, **self._plan.settings, "engine": urls})
        self._client = self.server.async_client()
        self._replicas = Replicas(self.server)
        self._on_their_loop(self._client.start_afresh())
        self._checker = start_checker(args, self.server, self._plan.quantized) if checks_logprobs(args) else None
        if not self._checker:
            log.warning("the trainer's logprobs are not checked: see docs/trainers/slime.md for the three flags")

    def train(self, rollout_id: int) -> Any:
        output = self._on_their_loop(self._run(rollout_id, evaluation=False))
        samples = [sample for group in output.samples for sample in group]
        every = take_entries(samples)
        episodes = iter(rows_of(self._args, self._loop.state, samples, every))
        output.samples = [[next(episodes) for _ in group] for group in output.samples]
        output.metrics = {**(output.metrics or {}), **metrics_of(every, "rollout")}
        # Of all that has finished, since their filters drop groups for their rewards.
        output.metrics |= self._on_their_loop(self._client.health(prefix=f"rollout/{PREFIX}"))
        if self._checker:
            self._checker("add", rollout_id, records_of(self._args, (row for entry in every for row in entry.rows)))
        return output

    def evaluate(self, rollout_id: int) -> Any:
        output = self._on_their_loop(self._run(rollout_id, evaluation=True))
        output.metrics = dict(output.metrics or {})
        for name, scores in list(output.data.items()):
            samples = scores["samples"]
            # A data set can name a generate function of its own.
            if not all(map(entry_of, samples)):
                continue
            every = take_entries(samples)
            health = self._client.health(
                [group_id_of(entry.episode) for entry in every], prefix=f"eval/{name}/{PREFIX}"
            )
            output.metrics |= metrics_of(every, f"eval/{name}") | self._on_their_loop(health)
            kept = [at for at, sample in enumerate(samples) if sample.metadata[REPORT]["scored"]]
            output.data[name] = {key: [values[at] for at in kept] for key, values in scores.items()}
            if not kept:
                del output.data[name]
        return output

    async def _run(self, rollout_id: int, evaluation: bool) -> Any:
        """The trainer changes the weights, restarts servers and takes their memory only between these."""
        async with self._turn:
            urls, version = await find_workers(self._args)
            await self._replicas.set(urls)
            await self._client.resume(version)
            if self._checker:
                await asyncio.to_thread(self._checker, "announce", version)
            self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._aborted = asyncio.create_task(self._pause_on_abort())
            theirs = asyncio.create_task(self._loop.run(rollout_id, evaluation))
            try:
                # Miles logs a hook's error, and draws other prompts for ever.
                await asyncio.wait([theirs, self._failure], return_when=asyncio.FIRST_COMPLETED)
                return self._failure.result() if self._failure.done() else theirs.result()
            finally:
                theirs.cancel()
                self._aborted.cancel()
                await self._rest(keeps_groups=self._args.partial_rollout and not self._failure.done())

    async def _pause_on_abort(self) -> None:
        """Rollcage would continue each reply that they abort, and slime waits until the servers are idle."""
        while not self._loop.state.aborted:
            await asyncio.sleep(WATCH_S)
        await self._client.pause()

    async def _rest(self, *, keeps_groups: bool) -> None:
        await self._client.pause()
        if not keeps_groups:
            unwanted, self._groups = list(self._groups.values()), {}
            for group in unwanted:
                group.cancel()
            await asyncio.gather(*unwanted, return_exceptions=True)
        await self._replicas.drop_failed()

    async def play(self, sample: Any, values: Mapping[str, Any], evaluation: bool) -> Any:
        failure = self._failure
        try:
            # One with no reward comes again from their buffer, and has had its place in the group.
            if entry := entry_of(sample) or await self._claim(sample, values, evaluation):
                return fill(sample, entry, self._loop.state.tokenizer)
        except Exception as error:
            if not failure.done():
                failure.set_exception(error)
            raise
        sample.status = type(sample).Status.ABORTED
        return sample

    async def _claim(self, sample: Any, values: Mapping[str, Any], evaluation: bool) -> Entry | None:
        """A group's first sample submits all of it. Gives None if the rollout ends before the group does."""
        sampling: Sampling = {"temperature": values["temperature"], "top_p": values["top_p"], "top_k": values["top_k"]}
        if values["max_new_tokens"]:
            sampling["max_tokens"] = values["max_new_tokens"]
        if evaluation:
            options: GroupOptions = {"purpose": "eval", "n": 1, "sampling": sampling, "rows": "main"}
            return (await self._play_group(_task_of(sample), options))[0]
        if (key := sample.group_index) is None:
            raise RollcageError("--data-source-path must give each sample its group_index")
        if key not in self._groups:
            options = {"n": self._args.n_samples_per_prompt, "sampling": sampling, "rows": self._plan.rows}
            self._groups[key] = asyncio.create_task(self._play_group(_task_of(sample), options))
        group = self._groups[key]
        await asyncio.wait([group, self._aborted], return_when=asyncio.FIRST_COMPLETED)
        if not group.done():
            return None
        unclaimed = group.result()
        if len(unclaimed) == 1:
            self._groups.pop(key, None)
        return unclaimed.pop(0)

    async def _play_group(self, task: Task, options: GroupOptions) -> list[Entry]:
        try:
            [group] = await self._client.rollout([task], **options)
        except ApiError as error:
            raise refusal(task, error) from error
        every = entries(group)
        for episode in (entry.episode for entry in every if not entry.scored):
            cause = group.error or episode.detail
            log.warning("an episode of %r has no reward: %s (%s)", group.task_id, episode.outcome, cause)
        return every


def _task_of(sample: Any) -> Task:
    """The metadata holds the columns that verl's rows have. With none of them, the label answers the prompt."""
    prompt = [{"role": "user", "content": sample.prompt}] if isinstance(sample.prompt, str) else sample.prompt
    answer = {} if sample.label is None else {"reward_model": {"ground_truth": sample.label}}
    return task_of({**answer, **sample.metadata}, prompt)
