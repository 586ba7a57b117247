"""What the trainer's configuration means for Rollcage."""

from collections.abc import Mapping
from typing import Any

from .._baselines import refuse_unsupported, truncates
from ..types import Sampling


def sampling_of(args: Any) -> Sampling:
    sampling: Sampling = {"temperature": args.temperature, "top_p": args.top_p, "top_k": args.top_k or -1}
    return {**sampling, "max_tokens": args.max_completion_length} if args.max_completion_length else sampling


def check(trainer: Any, settings: Mapping[str, Any], *, own_server: bool) -> None:
    args = trainer.args
    corrects = trainer.use_vllm and args.vllm_importance_sampling_correction
    compares = corrects or (trainer.use_vllm and args.off_policy_mask_threshold is not None)
    no_ratio = "or set vllm_importance_sampling_correction=False and no off_policy_mask_threshold"
    template_args = args.chat_template_kwargs
    refuse_unsupported(
        {
            "repetition_penalty, min_p and generation_kwargs cannot be recorded, so leave them unset": (
                args.repetition_penalty != 1 or args.min_p or args.generation_kwargs
            ),
            "vllm_structured_outputs_regex is not applied to an agent's calls, so leave it unset": (
                args.vllm_structured_outputs_regex
            ),
            "tools and environment_factory make TRL train on the agent's context: give the tools to the agent": (
                trainer.tools or trainer.environment_factories
            ),
            "top_p and top_k raise vLLM's logprobs above the trainer's, so long episodes would lose their gradient: "
            f"set top_p=1 and top_k=0, {no_ratio}": compares and truncates(args),
            "vLLM's logprobs leave out the temperature, and the trainer's do not: "
            f"start vLLM with --logprobs-mode processed_logprobs, {no_ratio}": (
                compares and args.temperature != 1 and _gives_raw_logprobs(trainer)
            ),
            "chat_template_kwargs cannot reach a running server: start it with --template-args, and leave them unset": (
                template_args and not own_server
            ),
            "chat_template_kwargs and template_args differ: set only one": (
                template_args and settings.get("template_args", template_args) != template_args
            ),
        }
    )


def is_quantized(trainer: Any) -> bool:
    """On either side."""
    return bool(getattr(trainer.model, "is_quantized", False) or _vllm_config(trainer).get("quantization"))


def _vllm_config(trainer: Any) -> Mapping[str, Any]:
    # Only the first process has a client of the server.
    if not trainer.use_vllm or trainer.args.vllm_mode != "server" or not trainer.accelerator.is_main_process:
        return {}
    return dict(trainer.vllm_generation.vllm_client.get_server_info()["model_config"])


def _gives_raw_logprobs(trainer: Any) -> bool:
    return bool(_vllm_config(trainer).get("logprobs_mode", "processed_logprobs") != "processed_logprobs")
