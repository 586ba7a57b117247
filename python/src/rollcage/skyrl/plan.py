"""What SkyRL's configuration means for Rollcage."""

from collections.abc import Mapping
from typing import Any

from skyrl.backends.skyrl_train.inference_servers.engine_utils import get_sampling_params_for_backend
from skyrl.backends.skyrl_train.inference_servers.utils import VLLM_LOGPROBS_MODE, resolve_policy_model_name
from skyrl.backends.skyrl_train.utils.off_policy_correction_utils import off_policy_correction_enabled

from .._baselines import refuse_unsupported, server_settings, truncates
from .._quantized import serves_quantized
from ..types import Sampling

# SkyRL sends these with every request. They concern text, or a reply with no token at all.
_HARMLESS = {"min_tokens", "skip_special_tokens", "include_stop_str_in_output", "logprobs"}
_NEUTRAL = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


def settings_of(cfg: Any, inference: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `rollcage serve`. It refuses a configuration that cannot be honoured."""
    _check(cfg, given)
    generator = cfg.generator
    replays, sees = generator.inference_engine.enable_return_routed_experts, generator.vision_language_generator
    derived = {
        "model": cfg.trainer.policy.model.path,
        "template_args": generator.chat_template_kwargs or {},
        "context_length": generator.max_input_length + generator.sampling_params.max_generate_length,
        "max_turns": generator.max_turns,
        "max_tokens": generator.sampling_params.max_generate_length,
        # An abort must reach the server that has the request, and the router need not pass on every field.
        "engine": list(inference.server_urls) if replays or sees else inference.get_endpoint_url(),
        "engine_kind": "vllm-generate",
        "engine_model": resolve_policy_model_name(cfg),
        "logprobs_mode": VLLM_LOGPROBS_MODE,
        "routed_experts": replays,
        "images": "shown" if sees else "placeholder",
    }
    # `_check` has seen that one turn is meant.
    rest = {key: value for key, value in given.items() if key != "max_turns" or generator.max_turns != 1}
    return server_settings(rest, derived)


def is_quantized(cfg: Any) -> bool:
    """On either side."""
    engine, policy = cfg.generator.inference_engine, cfg.trainer.policy
    return bool(
        engine.fp8_weight_sync_mode
        or policy.megatron_config.transformer_config_kwargs.get("fp8")
        or serves_quantized(policy.model.path, engine.engine_init_kwargs)
    )


def sampling_of(values: Mapping[str, Any]) -> Sampling:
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
    replays, sees = engine.enable_return_routed_experts, generator.vision_language_generator
    for values in (generator.sampling_params, generator.eval_sampling_params):
        sampling_of(get_sampling_params_for_backend(engine.backend, values))
    refuse_unsupported(
        {
            "advantage_estimator must be grpo, for which a placeholder leaves the baseline alone": (
                algorithm.advantage_estimator != "grpo"
            ),
            "use_kl_in_reward scores rows, not episodes: use use_kl_loss": algorithm.use_kl_in_reward,
            "zero_reward_on_non_stop would override the task's grader": generator.zero_reward_on_non_stop,
            "apply_overlong_filtering is a rule of SkyRL's own generator": generator.apply_overlong_filtering,
            "moe_enable_routing_replay replays routed experts, and none are recorded: "
            "set generator.inference_engine.enable_return_routed_experts": (
                cfg.trainer.policy.megatron_config.moe_enable_routing_replay and not replays
            ),
            "enable_pd needs the router, and routed experts and images need the servers themselves": (
                engine.enable_pd and (replays or sees)
            ),
            "merge_stepwise_output merges neither routed experts nor images": (
                generator.merge_stepwise_output and (replays or sees)
            ),
            "language_model_only leaves out the images of vision_language_generator": (
                sees and (engine.language_model_only or cfg.trainer.policy.language_model_only)
            ),
            "dynamic_sampling takes each row for an episode, and would cut and mix groups: "
            "turn off step_wise_trajectories, or use zero_variance_filter": (
                algorithm.dynamic_sampling.type and generator.step_wise_trajectories
            ),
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
