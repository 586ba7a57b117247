"""Trains with SkyRL. Give its own entry point `trainer.override_entrypoint=rollcage.skyrl`."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import ray
from skyrl.backends.skyrl_train.inference_servers.engine_utils import get_sampling_params_for_backend
from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import SKYRL_LORA_ADAPTER_NAME
from skyrl.backends.skyrl_train.inference_servers.utils import VLLM_LOGPROBS_MODE, resolve_policy_model_name
from skyrl.backends.skyrl_train.utils.off_policy_correction_utils import off_policy_correction_enabled
from skyrl.train.config import GeneratorConfig, SkyRLTrainConfig
from skyrl.train.entrypoints.main_base import BasePPOExp
from skyrl.train.fully_async_trainer import FullyAsyncRayPPOTrainer
from skyrl.train.generators.base import GeneratorInput, GeneratorInterface, GeneratorOutput
from skyrl.train.generators.utils import get_rollout_metrics
from skyrl.train.trainer import RayPPOTrainer
from skyrl.train.utils import validate_cfg
from skyrl.train.utils.callbacks import TrainingCallback
from skyrl.train.utils.utils import initialize_ray

from ._baselines import Entry, entries, refuse_unsupported, row_rule, server_settings, truncates
from ._dataset_rows import refusal, task_of
from .client import AsyncClient
from .errors import ApiError, RollcageError
from .server import LocalServer
from .types import Group, GroupOptions, Sampling, Task, delivered_share

# SkyRL sends these with every request. They concern text, or a reply with no token at all.
_HARMLESS = {"min_tokens", "skip_special_tokens", "include_stop_str_in_output", "logprobs"}
_NEUTRAL = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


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
        **settings: Any,
    ) -> None:
        generator = cfg.generator
        _check(cfg, settings)
        self._step_wise = generator.step_wise_trajectories
        self._rows = row_rule(rows, one_row_because=None if self._step_wise else "without step_wise_trajectories")
        self._default_sampling = get_sampling_params_for_backend("vllm", generator.sampling_params)
        self._end_id = tokenizer.eos_token_id
        self._inference = inference_engine_client
        self._follows_weights = False
        derived = {
            "model": cfg.trainer.policy.model.path,
            "template_args": generator.chat_template_kwargs or {},
            "context_length": generator.max_input_length + generator.sampling_params.max_generate_length,
            "max_turns": generator.max_turns,
            "max_tokens": generator.sampling_params.max_generate_length,
            "engine": inference_engine_client.get_endpoint_url(),
            "engine_kind": "vllm-generate",
            "engine_model": resolve_policy_model_name(cfg),
            "logprobs_mode": VLLM_LOGPROBS_MODE,
        }
        if generator.max_turns == 1:
            # `_check` has seen that it is meant.
            del settings["max_turns"]
        self._recipe, self._settings = recipe, server_settings(settings, derived)
        self._server: LocalServer | None = None
        # The engines get an adapter with the first weights, just before training starts.
        if derived["engine_model"] != SKYRL_LORA_ADAPTER_NAME:
            self._start()

    @property
    def server(self) -> LocalServer:
        return self._server or self._start()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _start(self) -> LocalServer:
        self._server = LocalServer(self._recipe, **self._settings)
        self._server.client().start_afresh()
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

    async def generate(self, input_batch: GeneratorInput) -> GeneratorOutput:
        ids, metadata = input_batch["trajectory_ids"], input_batch["batch_metadata"]
        if not ids or not metadata:
            raise RollcageError("the batch needs trajectory_ids and batch_metadata")
        if metadata.training_phase == "train" and not self._follows_weights:
            raise RollcageError("call trainer.add_callback(generator), or a reply could span a weight update unseen")
        options: GroupOptions = {
            "purpose": metadata.training_phase,
            "sampling": _sampling(input_batch["sampling_params"] or self._default_sampling),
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
        return self._output([(trajectory, next(by_instance[trajectory.instance_id])) for trajectory in ids], groups)

    async def _run(self, task: Task, options: GroupOptions) -> Group:
        try:
            [group] = await self._client.rollout([task], **options)
        except ApiError as error:
            raise refusal(task, error) from error
        for episode in group.episodes:
            await self._inference.finish_session(episode.session_id)
        return group

    def _output(self, every: Sequence[tuple[Any, Entry]], groups: Sequence[Group]) -> GeneratorOutput:
        lines = [
            line
            for trajectory, entry in every
            if not (self._step_wise and entry.dispensable)
            for line in self._lines(trajectory, entry)
        ]
        output: dict[str, Any] = {key: [line[key] for line in lines] for key in lines[0]}
        if not self._step_wise:
            output["is_last_step"] = None
        output["rollout_metrics"] = {
            **get_rollout_metrics(output["response_ids"], output["rewards"], loss_masks=output["loss_masks"]),
            **_metrics([entry for _, entry in every], groups),
        }
        return output

    def _lines(self, trajectory: Any, entry: Entry) -> list[dict[str, Any]]:
        rows = [(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs) for row in entry.rows]
        rows = rows or [([self._end_id], [self._end_id], [0], [0.0])]
        return [
            {
                "prompt_token_ids": prompt_ids,
                "response_ids": response_ids,
                "loss_masks": mask,
                "rollout_logprobs": logprobs,
                # Only the last counts in the baseline, but SkyRL's filters for equal rewards read them all.
                "rewards": entry.reward,
                "stop_reasons": entry.episode.outcome,
                "trajectory_ids": trajectory,
                "is_last_step": at == len(rows) - 1,
            }
            for at, (prompt_ids, response_ids, mask, logprobs) in enumerate(rows)
        ]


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


def _sampling(values: Mapping[str, Any]) -> Sampling:
    sampling: Sampling = {
        "temperature": values["temperature"],
        "top_p": values["top_p"],
        "top_k": values["top_k"],
        "max_tokens": values["max_tokens"],
    }
    others = {key: value for key, value in values.items() if key not in sampling and key not in _HARMLESS}
    refuse_unsupported(
        {f"the sampling value {key}": value not in (None, [], _NEUTRAL.get(key)) for key, value in others.items()}
    )
    return sampling


def _check(cfg: Any, settings: Mapping[str, Any]) -> None:
    generator, algorithm, engine = cfg.generator, cfg.trainer.algorithm, cfg.generator.inference_engine
    for values in (generator.sampling_params, generator.eval_sampling_params):
        _sampling(get_sampling_params_for_backend(engine.backend, values))
    refuse_unsupported(
        {
            "advantage_estimator must be grpo, for which a placeholder leaves the baseline alone": (
                algorithm.advantage_estimator != "grpo"
            ),
            "use_kl_in_reward scores rows, not episodes: use use_kl_loss": algorithm.use_kl_in_reward,
            "zero_reward_on_non_stop would override the task's grader": generator.zero_reward_on_non_stop,
            "apply_overlong_filtering is a rule of SkyRL's own generator": generator.apply_overlong_filtering,
            "vision_language_generator needs images, which are not recorded": generator.vision_language_generator,
            "enable_return_routed_experts: they are not recorded": engine.enable_return_routed_experts,
            "enable_return_sample_support_set: it is not recorded": engine.enable_return_sample_support_set,
            "generator.chat_template must also be given as the file generator.rollcage.chat_template": (
                generator.chat_template.name_or_path and "chat_template" not in settings
            ),
            "generator.max_turns is 1, SkyRL's default, which ends an agent after its first model call: "
            "raise it, or confirm it with generator.rollcage.max_turns=1": (
                generator.max_turns == 1 and settings.get("max_turns") != 1
            ),
            "grpo_norm_by_std would count an episode with no reward in its group's standard deviation: "
            "turn it off, or set generator.step_wise_trajectories=true": (
                algorithm.grpo_norm_by_std and not generator.step_wise_trajectories
            ),
            "sampling_params.top_p and top_k raise the recorded logprobs above the trainer's: "
            "set them to 1 and -1, or use policy_loss_type=regular with no off_policy_correction": (
                truncates(generator.sampling_params) and _uses_recorded_logprobs(algorithm)
            ),
        }
    )


def _uses_recorded_logprobs(algorithm: Any) -> bool:
    loss = algorithm.policy_loss_type
    anchored = loss in ("dppo", "rollout_is") or (loss == "cispo" and algorithm.cispo.cispo_anchor == "rollout")
    return bool(anchored or algorithm.use_tis or off_policy_correction_enabled(algorithm.off_policy_correction))


@dataclass
class _GeneratorConfig(GeneratorConfig):
    rollcage: dict[str, Any] = field(default_factory=dict)


@dataclass
class Config(SkyRLTrainConfig):
    """SkyRL's configuration, with the arguments of `Generator` under `generator.rollcage`."""

    generator: _GeneratorConfig = field(default_factory=_GeneratorConfig)


class Experiment(BasePPOExp):
    """Uses the fully asynchronous trainer if `trainer.fully_async.enabled` is set."""

    _generator: Generator | None = None

    def get_generator(self, cfg: Any, tokenizer: Any, inference_engine_client: Any) -> Generator:
        self._generator = Generator(cfg, tokenizer, inference_engine_client, **cfg.generator.rollcage)
        return self._generator

    def get_trainer(self, cfg: Any, **parts: Any) -> Any:
        trainer = FullyAsyncRayPPOTrainer if cfg.trainer.fully_async.enabled else RayPPOTrainer
        return trainer(cfg=cfg, callbacks=[parts["generator"]], **parts)

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._generator:
                self._generator.close()


def _train(cfg: Config) -> None:
    Experiment(cfg).run()


def main() -> None:
    cfg = Config.from_cli_overrides([arg for arg in sys.argv[1:] if not arg.startswith("trainer.override_entrypoint=")])
    validate_cfg(cfg)
    initialize_ray(cfg)
    ray.get(ray.remote(num_cpus=1)(_train).remote(cfg))
