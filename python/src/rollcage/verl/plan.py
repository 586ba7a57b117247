"""What verl's configuration means for Rollcage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from omegaconf import OmegaConf

from .._baselines import refuse_unsupported, row_rule, server_settings, truncates
from .._quantized import serves_quantized
from ..images import Decoder
from ..types import RowRule, Sampling
from .vision import ImageSettings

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
    model: str
    replays_routes: bool
    images: ImageSettings | None
    """None where the rollout servers take none, whatever the model."""
    checks_logprobs: bool
    quantized: bool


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
            **_route_refusals(config),
            **_image_refusals(config),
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
    checks_logprobs, quantized = given.pop("check_logprobs", True), given.pop("quantized", _is_quantized(config))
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
        "routed_experts": rollout.enable_rollout_routing_replay,
    }
    if not (recipe and "engine_timeout" in (yaml.safe_load(Path(recipe).read_bytes()) or {})):
        given.setdefault("engine_timeout", ENGINE_TIMEOUT_S)
    return Plan(
        recipe=recipe,
        settings=server_settings(given, derived),
        rows=rows,
        context_length=context_length,
        logprobs_mode=logprobs_mode,
        seed=rollout.seed if rollout.full_determinism and rollout.name == "vllm" else None,
        model=model.hf_config_path or model.path,
        replays_routes=rollout.enable_rollout_routing_replay,
        images=_image_settings(config),
        checks_logprobs=checks_logprobs,
        quantized=quantized,
    )


def sampling_of(values: Any) -> Sampling:
    return {"temperature": values.temperature, "top_p": values.top_p, "top_k": values.top_k}


def bypasses(config: Any) -> bool:
    """The trainer takes the recorded logprobs for its own."""
    return bool(_section(config.algorithm, "rollout_correction").get("bypass_mode"))


def decoder_of(rollout: Any) -> Decoder:
    """Engine and trainer get the same decoded image. This makes it the one that the engine would show when served."""
    return "sglang" if rollout.name == "sglang" else "vllm"


def processor_args_of(config: Any) -> dict[str, Any]:
    return _section(config.data, "mm_processor_kwargs")


def _route_refusals(config: Any) -> dict[str, Any]:
    rollout, actor = config.actor_rollout_ref.rollout, config.actor_rollout_ref.actor
    mode = f"{actor.strategy}.router_replay.mode"
    replay, records = OmegaConf.select(actor, mode), rollout.enable_rollout_routing_replay
    return {
        f"actor.{mode}=R3 replays routed experts, and none are recorded: set rollout.enable_rollout_routing_replay": (
            replay == "R3" and not records
        ),
        f"rollout.enable_rollout_routing_replay is for actor.{mode}=R3, and R2 replays the trainer's own": (
            replay == "R2" and records
        ),
        f"rollout.enable_rollout_routing_replay needs vllm or sglang, and {rollout.name} gives no routed experts": (
            records and rollout.name not in ("vllm", "sglang")
        ),
    }


def _image_refusals(config: Any) -> dict[str, Any]:
    rollout = config.actor_rollout_ref.rollout
    ours, engine = processor_args_of(config), _engine_args(rollout)
    theirs = engine.get("mm_processor_kwargs") or {}
    shown = OmegaConf.select(rollout, "custom.rollcage.images") != "placeholder"
    return {
        "verl does not give data.mm_processor_kwargs to SGLang, which would see other pixels than the trainer: "
        "put them in the model's processor files": (shown and ours and rollout.name == "sglang"),
        "rollout.engine_kwargs sets how images are prepared, for the engine alone: "
        "use data.mm_processor_kwargs, or the model's processor files": (
            shown and (engine.get("mm_process_config") or any(key not in ours for key in theirs))
        ),
    }


def _image_settings(config: Any) -> ImageSettings | None:
    rollout, model = config.actor_rollout_ref.rollout, config.actor_rollout_ref.model
    if rollout.name not in ("vllm", "sglang") or _engine_args(rollout).get("language_model_only"):
        return None
    processor_args = processor_args_of(config)
    return ImageSettings(
        model.tokenizer_path or model.path, model.trust_remote_code, processor_args, decoder_of(rollout)
    )


def _is_quantized(config: Any) -> bool:
    """On either side."""
    parts = config.actor_rollout_ref
    switches = (
        "rollout.quantization",
        "rollout.qat.enable",
        "actor.megatron.override_transformer_config.fp8",
        "actor.megatron.override_transformer_config.fp4",
    )
    return any(OmegaConf.select(parts, each) for each in switches) or serves_quantized(
        parts.model.hf_config_path or parts.model.path, _engine_args(parts.rollout)
    )


def _engine_args(rollout: Any) -> dict[str, Any]:
    return _section(rollout, f"engine_kwargs.{rollout.name}")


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
