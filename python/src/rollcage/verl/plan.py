"""What verl's configuration means for Rollcage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from omegaconf import OmegaConf

from .._baselines import refuse_unsupported, row_rule, server_settings, truncates
from ..types import RowRule, Sampling

# verl bounds the groups in flight itself, and must not be blocked while it hands them out.
MAX_PENDING = 65_536
# A reply comes whole, and waits while the rollout servers sleep through a training step. One that dies fails at once.
ENGINE_TIMEOUT_S = 6 * 3600


@dataclass(frozen=True)
class Plan:
    recipe: str | None
    settings: dict[str, Any]
    rows: RowRule
    context_length: int
    logprobs_mode: Any
    seed: int | None
    """Set where the rollout servers would give every call one seed."""


def plan_of(config: Any) -> Plan:
    rollout, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
    given = _section(rollout, "custom.rollcage")
    logprobs_mode = _logprobs_mode(rollout)
    compares = _uses_recorded_logprobs(config)
    no_ratio = "or turn off bypass_mode, rollout_is and rollout_rs in algorithm.rollout_correction"
    refuse_unsupported(
        {
            "algorithm.adv_estimator must be grpo, the only one that counts an episode once": (
                config.algorithm.adv_estimator != "grpo"
            ),
            "algorithm.use_kl_in_reward scores rows, not episodes: use actor.use_kl_loss": (
                config.algorithm.use_kl_in_reward
            ),
            "reward.reward_model.enable is set, but the task's grader gives the reward": (
                config.reward.reward_model.enable
            ),
            "distillation.enabled covers only an episode's last row": config.distillation.enabled,
            "rollout.enable_rollout_routing_replay needs routed experts, which are not recorded": (
                rollout.enable_rollout_routing_replay
            ),
            "model.custom_chat_template must also be given as the file custom.rollcage.chat_template": (
                model.custom_chat_template and "chat_template" not in given
            ),
            "max_staleness has no effect here: use trainer.v1.sampler.max_off_policy_threshold": (
                "max_staleness" in given
            ),
            "the legacy trainer counts an episode with no reward in its group's standard deviation: "
            "set trainer.use_v1=true, or algorithm.norm_adv_by_std_in_grpo=false": (
                not config.trainer.use_v1 and config.algorithm.norm_adv_by_std_in_grpo
            ),
            "rollout.top_p and top_k raise the recorded logprobs above the trainer's: "
            f"set them to 1 and -1, {no_ratio}": (
                compares and logprobs_mode == "processed_logprobs" and truncates(rollout)
            ),
            "rollout.logprobs_mode leaves out the temperature, and the trainer does not: "
            f"set it to processed_logprobs, {no_ratio}": (
                compares and logprobs_mode == "raw_logprobs" and rollout.temperature != 1
            ),
        }
    )
    recipe = given.pop("recipe", None)
    rows = row_rule(given.pop("rows", None), one_row_because=None if config.trainer.use_v1 else "with use_v1=false")
    context_length = _context_length(config)
    derived = {
        "model": model.tokenizer_path or model.path,
        "template_args": _section(config.data, "apply_chat_template_kwargs"),
        "context_length": context_length,
        "max_pending": MAX_PENDING,
        # verl clears the cache with each weight update.
        "prefix_cache": "flushed",
        "engine": None,
    }
    if not (recipe and "engine_timeout" in (yaml.safe_load(Path(recipe).read_bytes()) or {})):
        given.setdefault("engine_timeout", ENGINE_TIMEOUT_S)
    seed = rollout.seed if rollout.full_determinism and rollout.name == "vllm" else None
    return Plan(recipe, server_settings(given, derived), rows, context_length, logprobs_mode, seed)


def sampling_of(values: Any) -> Sampling:
    return {"temperature": values.temperature, "top_p": values.top_p, "top_k": values.top_k}


def _logprobs_mode(rollout: Any) -> str:
    """verl gives its setting to vLLM alone, whose own default is raw."""
    if rollout.name == "vllm":
        return str(rollout.logprobs_mode or "raw_logprobs")
    return "tempered_logprobs" if rollout.name == "sglang" else "unknown"


def _uses_recorded_logprobs(config: Any) -> bool:
    correction = _section(config.algorithm, "rollout_correction")
    return any(correction.get(key) for key in ("bypass_mode", "rollout_is", "rollout_rs"))


def _section(config: Any, path: str) -> dict[str, Any]:
    section = OmegaConf.select(config, path)
    return {} if section is None else dict(OmegaConf.to_container(section, resolve=True))


def _context_length(config: Any) -> int:
    """The longest context whose every row fits the trainer, so that none is ever cut."""
    rollout = config.actor_rollout_ref.rollout
    # The legacy trainer pads each part to its own width, and a short prompt leaves the response no more room.
    longest: int = rollout.response_length + (rollout.prompt_length if config.trainer.use_v1 else 0)
    if rollout.max_model_len:
        # SGLang keeps one position for itself.
        longest = min(longest, rollout.max_model_len - (rollout.name == "sglang"))
    return longest
