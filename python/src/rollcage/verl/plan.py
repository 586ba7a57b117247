"""What verl's configuration means for Rollcage."""

from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf

from .._baselines import refuse_unsupported, row_rule, server_settings
from ..types import RowRule, Sampling

# verl bounds the groups in flight itself, and must not be blocked while it hands them out.
MAX_PENDING = 65_536


@dataclass(frozen=True)
class Plan:
    recipe: str | None
    settings: dict[str, Any]
    rows: RowRule
    context_length: int
    logprobs_mode: Any


def plan_of(config: Any) -> Plan:
    rollout, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
    given = _section(rollout, "custom.rollcage")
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
    return Plan(recipe, server_settings(given, derived), rows, context_length, rollout.logprobs_mode or "unknown")


def sampling_of(values: Any) -> Sampling:
    return {"temperature": values.temperature, "top_p": values.top_p, "top_k": values.top_k}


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
