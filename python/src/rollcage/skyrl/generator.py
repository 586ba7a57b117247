"""Runs SkyRL's batches as groups, and gives it their rows."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

from skyrl.backends.skyrl_train.inference_servers.engine_utils import get_sampling_params_for_backend
from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import SKYRL_LORA_ADAPTER_NAME
from skyrl.backends.skyrl_train.utils.routed_experts import compact_routed_expert_indices
from skyrl.train.generators.base import GeneratorInput, GeneratorInterface, GeneratorOutput
from skyrl.train.generators.utils import get_rollout_metrics
from skyrl.train.utils.callbacks import TrainingCallback

from .. import _loop
from .._baselines import Entry, entries, row_rule
from .._dataset_rows import refusal, task_of
from .._health import PREFIX
from .._routes import RouteFiller
from .._step_check import StepCheck
from ..client import AsyncClient
from ..errors import ApiError, RollcageError
from ..gap import recorded
from ..server import LocalServer
from ..types import Group, GroupOptions, Row, Task, delivered_share
from .checking import RECORDED, check_each_step
from .plan import is_quantized, sampling_of, settings_of
from .vision import Vision


class Generator(GeneratorInterface, TrainingCallback):
    """Starts Rollcage on SkyRL's inference endpoint. Add it to the trainer's callbacks too, to follow the weights.

    `settings` are those of `rollcage serve`, and win over the `recipe`.
    """

    def __init__(
        self,
        cfg: Any,
        tokenizer: Any,
        inference_engine_client: Any,
        recipe: str | None = None,
        rows: str | None = None,
        check_logprobs: bool = True,
        quantized: bool | None = None,
        **settings: Any,
    ) -> None:
        generator = cfg.generator
        self._recipe, self._settings = recipe, settings_of(cfg, inference_engine_client, settings)
        self._step_wise = generator.step_wise_trajectories
        self._rows = row_rule(rows, one_row_because=None if self._step_wise else "without step_wise_trajectories")
        self._default_sampling = get_sampling_params_for_backend("vllm", generator.sampling_params)
        self._end_id = tokenizer.eos_token_id
        self._inference = inference_engine_client
        self._follows_weights = False
        self._checks_logprobs = check_logprobs
        self._quantized = is_quantized(cfg) if quantized is None else quantized
        self._filler = RouteFiller(self._settings["model"]) if self._settings["routed_experts"] else None
        self._vision = Vision(cfg) if generator.vision_language_generator else None
        self._server: LocalServer | None = None
        # The engines get an adapter with the first weights, just before training starts.
        if self._settings["engine_model"] != SKYRL_LORA_ADAPTER_NAME:
            self._start()

    @property
    def server(self) -> LocalServer:
        return self._server or self._start()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _start(self) -> LocalServer:
        self._server = LocalServer(self._recipe, **self._settings)
        client = self._server.client()
        if self._vision and not client.status().images:
            self.close()
            raise RollcageError("vision_language_generator is set, and Rollcage cannot show this model images")
        client.start_afresh()
        return self._server

    @cached_property
    def _client(self) -> AsyncClient:
        return self.server.async_client()

    def on_train_start(self, trainer: Any, callback_input: Any, control: Any) -> None:
        """SkyRL freezes a reply during an update and says nothing of it, so Rollcage is paused around each one."""
        # Every way of updating goes through this method, and no callback surrounds it.
        update = trainer.dispatch.save_weights_for_sampler

        async def update_while_paused(*args: Any, **kwargs: Any) -> None:
            async with self._client.updating(trainer.global_step):
                await update(*args, **kwargs)

        trainer.dispatch.save_weights_for_sampler = update_while_paused
        self.server.client().resume(trainer.global_step)
        self._follows_weights = True
        if self._checks_logprobs:
            temperature = trainer.cfg.trainer.algorithm.temperature
            check = StepCheck(self._client, temperature=temperature, quantized=self._quantized)
            check_each_step(trainer, check, sampling_of(self._default_sampling))

    def on_log(self, trainer: Any, callback_input: Any, control: Any) -> None:
        """Not in `rollout_metrics`, which SkyRL adds up over batches."""
        callback_input.logs.update(_loop.run(self._client.health(prefix=PREFIX)))
        callback_input.logs.update(_loop.run(self._client.health(purpose="eval", prefix=f"eval/all/{PREFIX}")))

    async def generate(self, input_batch: GeneratorInput) -> GeneratorOutput:
        ids, metadata = input_batch["trajectory_ids"], input_batch["batch_metadata"]
        if not ids or not metadata:
            raise RollcageError("the batch needs trajectory_ids and batch_metadata")
        if metadata.training_phase == "train" and not self._follows_weights:
            raise RollcageError("call trainer.add_callback(generator), or a reply could span a weight update unseen")
        options: GroupOptions = {
            "purpose": metadata.training_phase,
            "sampling": sampling_of(input_batch["sampling_params"] or self._default_sampling),
            "rows": self._rows,
        }
        places: dict[str, list[int]] = {}
        for at, trajectory in enumerate(ids):
            places.setdefault(trajectory.instance_id, []).append(at)
        extras = input_batch["env_extras"] or [{}] * len(ids)
        work = [(task_of(extras[each[0]], input_batch["prompts"][each[0]]), len(each)) for each in places.values()]
        runs = [asyncio.create_task(self._run(task, {**options, "n": n})) for task, n in work]
        try:
            groups = await asyncio.gather(*runs)
        except Exception:
            for run in runs:
                run.cancel()
            await asyncio.wait(runs)
            raise
        by_instance = {instance: iter(entries(group)) for instance, group in zip(places, groups, strict=True)}
        every = [(trajectory, next(by_instance[trajectory.instance_id])) for trajectory in ids]
        # Preparing images would hold up the other groups.
        return await asyncio.to_thread(self._output, every, groups, metadata.training_phase == "train")

    async def _run(self, task: Task, options: GroupOptions) -> Group:
        try:
            [group] = await self._client.rollout([task], **options)
        except ApiError as error:
            raise refusal(task, error) from error
        if self._filler:
            self._filler.note(group)
        for episode in group.episodes:
            await self._inference.finish_session(episode.session_id)
        return group

    def _output(self, every: Sequence[tuple[Any, Entry]], groups: Sequence[Group], training: bool) -> GeneratorOutput:
        lines = [
            line
            for trajectory, entry in every
            if not (self._step_wise and entry.dispensable)
            for line in self._lines(trajectory, entry, training)
        ]
        output: dict[str, Any] = {key: [line[key] for line in lines] for key in lines[0]}
        if not self._step_wise:
            output["is_last_step"] = None
        output["rollout_metrics"] = {
            **get_rollout_metrics(output["response_ids"], output["rewards"], loss_masks=output["loss_masks"]),
            **_metrics([entry for _, entry in every], groups),
        }
        return output

    def _lines(self, trajectory: Any, entry: Entry, training: bool) -> list[dict[str, Any]]:
        rows: Sequence[Row | None] = entry.rows or [None]
        return [
            {
                **(self._for_training(row) if training else self._tokens(row)),
                # Only the last counts in the baseline, but SkyRL's filters for equal rewards read them all.
                "rewards": entry.reward,
                "stop_reasons": entry.episode.outcome,
                "trajectory_ids": trajectory,
                "is_last_step": at == len(rows) - 1,
            }
            for at, row in enumerate(rows)
        ]

    def _tokens(self, row: Row | None) -> dict[str, Any]:
        """With no row, those of a placeholder."""
        return {
            "prompt_token_ids": row.prompt_ids if row else [self._end_id],
            "response_ids": row.response_ids if row else [self._end_id],
            "loss_masks": row.response_mask if row else [0],
            "rollout_logprobs": row.response_logprobs if row else [0.0],
        }

    def _for_training(self, row: Row | None) -> dict[str, Any]:
        line = {**self._tokens(row), RECORDED: recorded(row) if row else None}
        if self._filler:
            routes = row.routed_experts if row else self._filler.position()
            line["rollout_expert_indices"] = compact_routed_expert_indices(routes)
        return self._vision.with_pixels(line, row.images if row else []) if self._vision else line


def _metrics(every: Sequence[Entry], groups: Sequence[Group]) -> dict[str, float]:
    """When SkyRL joins batches, it averages a key that says "avg", and adds up the others."""
    real = [entry.reward for entry in every if entry.scored]
    return {
        "rollcage/episodes": len(every),
        "rollcage/unscored_episodes": len(every) - len(real),
        "rollcage/sampled_tokens": sum(group.sampled_tokens for group in groups),
        "rollcage/delivered_tokens": sum(group.delivered_tokens for group in groups),
        "rollcage/avg_delivered_share": delivered_share(groups),
        **({"rollcage/avg_scored_reward": fmean(real)} if real else {}),
    }
