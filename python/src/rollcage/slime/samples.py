"""Episodes as `Sample`s. Their loop, filters and buffer see one for each episode, and the trainer one for each row."""

import copy
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from .._baselines import Entry
from .._routes import made_up_routes
from ..errors import RollcageError
from ..types import Row
from .pixels import train_inputs

REPORT = "rollcage"
"""The key in `Sample.metadata` that says how the episode went."""
_ENTRY = "rollcage_entry"


def entry_of(sample: Any) -> Entry | None:
    entry: Entry | None = sample.metadata.get(_ENTRY)
    return entry


def fill(sample: Any, entry: Entry, tokenizer: Any) -> Any:
    """It shows the episode's first row, and keeps the others for `rows_of`."""
    episode, status = entry.episode, type(sample).Status
    report = {"scored": entry.scored, **episode.model_dump(include={"episode_id", "outcome"})}
    sample.metadata = {**sample.metadata, REPORT: report, _ENTRY: entry}
    sample.reward = entry.reward
    sample.rollout_id = sample.index
    ended = status.TRUNCATED if episode.outcome == "budget_exhausted" else status.COMPLETED
    sample.status = ended if entry.scored else status.FAILED
    return _with_row(sample, entry.rows[0] if entry.rows else None, tokenizer)


def _with_row(sample: Any, row: Row | None, tokenizer: Any) -> Any:
    """With no row it is a placeholder, which has no loss."""
    sample.tokens = row.prompt_ids + row.response_ids if row else [tokenizer.eos_token_id] * 2
    sample.loss_mask = list(row.response_mask) if row else [0]
    sample.rollout_log_probs = list(row.response_logprobs) if row else [0.0]
    sample.response_length = len(sample.loss_mask)
    sample.response = tokenizer.decode(row.response_ids) if row else ""
    versions = [span.version for span in row.version_spans] if row else []
    sample.weight_versions = list(dict.fromkeys(str(version) for version in versions if version is not None))
    return sample


def take_entries(samples: Sequence[Any]) -> list[Entry]:
    """Their dumps and logs copy the metadata, which must not hold all the rows again."""
    return [sample.metadata.pop(_ENTRY) for sample in samples]


def rows_of(args: Any, state: Any, samples: Sequence[Any], every: Sequence[Entry]) -> list[list[Any]]:
    """Each episode's rows. They take what a filter has set on the episode, such as its reward."""

    def more(sample: Any, row: Row | None) -> Any:
        other = copy.copy(sample)
        other.metadata = dict(sample.metadata)
        return _with_inputs(args, state, _with_row(other, row, state.tokenizer), row)

    episodes = [
        [
            _with_inputs(args, state, sample, next(iter(entry.rows), None)),
            *(more(sample, row) for row in entry.rows[1:]),
        ]
        for sample, entry in zip(samples, every, strict=True)
    ]
    for start in range(0, len(episodes), args.global_batch_size):
        step = episodes[start : start + args.global_batch_size]
        if (count := sum(map(len, step))) > len(step):
            step[-1].extend(more(step[-1][0], None) for _ in range(-count % _rows_in_a_round(args)))
    return episodes


def _rows_in_a_round(args: Any) -> int:
    """Their schedule gives every rank as many micro-batches, and fails if a step's rows cannot be shared out so."""
    stages = args.pipeline_model_parallel_size
    model_gpus = args.tensor_model_parallel_size * stages * args.context_parallel_size
    ranks = args.actor_num_nodes * args.actor_num_gpus_per_node // model_gpus
    interleaved = (getattr(args, "virtual_pipeline_model_parallel_size", None) or 1) > 1
    at_once = (getattr(args, "microbatch_group_size_per_vp_stage", None) or stages) if interleaved else 1
    return max(1, int(ranks * at_once * (1 if args.use_dynamic_batch_size else args.micro_batch_size)))


def _with_inputs(args: Any, state: Any, sample: Any, row: Row | None) -> Any:
    sample.multimodal_train_inputs = train_inputs(args, state.processor, row) if row and row.images else None
    if args.use_rollout_routing_replay:
        sample.rollout_routed_experts = _routes(args, row)
    return sample


def _routes(args: Any, row: Row | None) -> Any:
    layers, top_k = args.num_layers, args.moe_router_topk
    if row is None:
        return made_up_routes(layers, top_k).astype(np.int32)
    routes, shape = row.routed_experts, (len(row.prompt_ids) + len(row.response_ids) - 1, layers, top_k)
    if routes is None or routes.shape != shape:
        found = "none" if routes is None else routes.shape
        raise RollcageError(f"--num-layers and --moe-router-topk need routed experts of shape {shape}, not {found}")
    return routes.astype(np.int32)


def metrics_of(every: Sequence[Entry], prefix: str) -> dict[str, float]:
    """Their own mean reward is over rows, placeholders included."""
    real = [entry.reward for entry in every if entry.scored]
    figures = {
        "episodes": len(every),
        "unscored_episodes": len(every) - len(real),
        "sampled_tokens": sum(entry.episode.sampled_tokens for entry in every),
        "delivered_tokens": sum(entry.episode.delivered_tokens for entry in every),
        **({"scored_reward": fmean(real)} if real else {}),
    }
    return {f"{prefix}/rollcage/{name}": value for name, value in figures.items()}
