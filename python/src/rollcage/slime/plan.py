"""What the flags of slime or Miles mean for Rollcage."""

from dataclasses import dataclass
from typing import Any

from .._baselines import refuse_unsupported, row_rule, server_settings
from ..types import RowRule
from .frameworks import is_miles, their

GENERATE = "rollcage.slime.generate"
# Their loop bounds the groups in flight itself.
MAX_PENDING = 65_536
GROUP_ESTIMATORS = ("grpo", "gspo", "cispo", "reinforce_plus_plus_baseline")

_GRADER = "the task's grader gives the reward, as one number"
_STOPS = "the agent and the model's template end a reply"
_UNSUPPORTED = {
    "apply_chat_template": "Rollcage applies the template, to the messages that the agent sends",
    "rollout_stop": _STOPS,
    "rollout_stop_token_ids": _STOPS,
    "eval_min_new_tokens": _STOPS,
    "rm_type": _GRADER,
    "custom_rm_path": _GRADER,
    "group_rm": _GRADER,
    "reward_key": _GRADER,
    "eval_reward_key": _GRADER,
    "log_reward_category": _GRADER,
    "kl_coef": "it scores rows, not episodes: use --use-kl-loss",
    "log_passrate": "it takes each row for an episode",
    "custom_convert_samples_to_train_data_path": "it would skip the baselines",
    "mask_offpolicy_in_partial_rollout": "an episode is trained whole: correct for its age with --use-tis",
    "prefill_num_servers": "only the router can pair prefill and decode servers, and it drops fields that we need",
    "fully_async": "its weights change while it samples, and it tells no hook: use train_async.py without it",
    "eval_num_gpus": "episodes are played on the training engines",
    "multi_lora_n_adapters": "a server samples from one adapter",
    "use_rollout_indexer_replay": "the indexer's choices are not recorded",
    "recompute_logprobs_via_prefill": "it would replace the recorded logprobs",
    "use_dynamic_global_batch_size": "Miles does not take it with episodes of several rows",
}
_UNSUPPORTED_IN_EVAL = ("apply_chat_template", "stop", "stop_token_ids", "min_new_tokens", "custom_rm_path")


@dataclass(frozen=True)
class Plan:
    recipe: str | None
    settings: dict[str, Any]
    rows: RowRule
    quantized: bool | None
    """None leaves it to their flags and the checkpoint."""


def _flag(args: Any, name: str) -> Any:
    """Each of the two has flags that the other lacks."""
    return getattr(args, name, None)


def plan_of(args: Any, *, has_processor: bool) -> Plan:
    """All but the engines, which are known only once they run."""
    given = dict(_flag(args, "rollcage") or {})
    recipe, quantized = given.pop("recipe", None), given.pop("quantized", None)
    rows = row_rule(given.pop("rows", None), one_row_because=_splits_by_row(args, has_processor, given))
    derived = {
        "model": args.hf_checkpoint,
        "template_args": args.apply_chat_template_kwargs or {},
        "max_tokens": args.rollout_max_response_len,
        "max_pending": MAX_PENDING,
        "routed_experts": args.use_rollout_routing_replay or None,
        "engine": None,
        "engine_kind": "sglang",
    }
    if args.rollout_max_context_len:
        derived["context_length"] = args.rollout_max_context_len
    if template := _flag(args, "chat_template_path"):
        derived["chat_template"] = template
    if is_miles(args) and (lora := their(args, "utils.lora")).lora_rollout_enabled(args):
        derived["engine_model"] = lora.LORA_ADAPTER_NAME
    return Plan(recipe, server_settings(given, derived), rows, quantized)


def _splits_by_row(args: Any, has_processor: bool, given: dict[str, Any]) -> str | None:
    """Miles then counts rows where it means episodes, and drops those beyond a whole batch."""
    causes = {
        "a model that is shown images": has_processor and given.get("images", "shown") == "shown",
        "--train-backend fsdp": _flag(args, "train_backend") == "fsdp",
        "--indep-dp": _flag(args, "indep_dp"),
        "--delay-split-train-data-by-dp": _flag(args, "delay_split_train_data_by_dp"),
    }
    return next((f"in Miles with {cause}" for cause, applies in causes.items() if applies and is_miles(args)), None)


def check(args: Any) -> None:
    """Refuses what could not be trained exactly, or would be ignored."""
    evaluated = [each for each in _flag(args, "eval_datasets") or [] if not each.custom_generate_function_path]
    step_hook = args.custom_megatron_before_train_step_hook_path
    refuse_unsupported(
        {
            **{f"--{name.replace('_', '-')}: {why}": _flag(args, name) for name, why in _UNSUPPORTED.items()},
            **{
                f"{name} in --eval-config": any(_flag(each, name) for each in evaluated)
                for name in _UNSUPPORTED_IN_EVAL
            },
            "repetition_penalty in --eval-config": any(
                _flag(each, "repetition_penalty") not in (None, 1) for each in evaluated
            ),
            "--custom-config-path must name a YAML file with a section rollcage": not _flag(args, "rollcage"),
            "max_staleness has no effect here: --partial-rollout decides how old an episode can be": (
                "max_staleness" in (_flag(args, "rollcage") or {})
            ),
            "--custom-generate-function-path must be left out, as Rollcage plays the episodes": (
                args.custom_generate_function_path not in (None, GENERATE)
            ),
            "--custom-reward-post-process-path rollcage.slime.post_process_rewards is needed, "
            "or baselines would count rows, and episodes with no reward": not args.custom_reward_post_process_path,
            f"--advantage-estimator must be one of {', '.join(GROUP_ESTIMATORS)}, which score a whole episode": (
                args.advantage_estimator not in GROUP_ESTIMATORS
            ),
            "--rollout-top-p must be 1, since slime replays each token's kept set, which is not recorded": (
                args.rollout_top_p != 1 and not is_miles(args)
            ),
            "--opd-type sglang needs a teacher's logprobs, which are not recorded: use --opd-type megatron": (
                args.use_opd and args.opd_type == "sglang"
            ),
            "--eval-function-path must be left out, as Rollcage is paused outside its own rollouts": (
                evaluated and args.eval_function_path != args.rollout_function_path
            ),
            "--eval-max-context-len must equal --rollout-max-context-len, since one server plays both": (
                evaluated and args.eval_max_context_len not in (None, args.rollout_max_context_len)
            ),
            "--train-backend fsdp runs no hook before a step, so it cannot check logprobs: "
            "leave out --custom-megatron-before-train-step-hook-path and --custom-tis-function-path": (
                step_hook and _flag(args, "train_backend") == "fsdp"
            ),
            "the check of logprobs needs all of --get-mismatch-metrics (or --use-tis), --custom-tis-function-path "
            "and --custom-megatron-before-train-step-hook-path": (
                any(map(_names_ours, (step_hook, args.custom_tis_function_path))) and not checks_logprobs(args)
            ),
        }
    )


def _names_ours(path: str | None) -> bool:
    return (path or "").startswith("rollcage.")


def checks_logprobs(args: Any) -> bool:
    """Either hook may be the user's own, which calls ours."""
    hooks = (args.custom_tis_function_path, args.custom_megatron_before_train_step_hook_path)
    return all(hooks) and bool(args.get_mismatch_metrics or args.use_tis)
