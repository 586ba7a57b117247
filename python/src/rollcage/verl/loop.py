"""The agent loop, which gives verl's worker the rows of one episode."""

import asyncio
import time
from typing import Any

import numpy as np
import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput
from verl.trainer.ppo.padding_utils import SYNTHETIC_PADDING_SEQ_LEN

from ..errors import RollcageError
from ..gap import recorded
from ..images import decode_image
from ..types import Row
from .plan import decoder_of, processor_args_of
from .service import Result

RECORDED = "rollcage_recorded"
"""The extra field that takes a row's record to the check of logprobs."""
_SHARED_FIELDS = {"prompt_ids", "response_ids", "response_mask", "response_logprobs", "num_turns"}


class AgentLoop(AgentLoopBase):
    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> AgentLoopOutput | list[AgentLoopOutput]:
        """The manager has submitted the group, with these sampling values. `session_id` is the place in it."""
        if "rollcage_group" not in kwargs:
            raise RollcageError("this agent loop needs agent_loop_manager_class=rollcage.verl.Manager")
        started = time.monotonic()
        service = ray.get_actor(kwargs["rollcage_service"])
        result: Result = await service.claim.remote(kwargs["rollcage_group"], int(kwargs["session_id"]))
        metrics = AgentLoopMetrics(generate_sequences=time.monotonic() - started)
        rows = [await asyncio.to_thread(self._fields, row, result) for row in result.entry.rows]
        rows = rows or [self._placeholder(result)]
        if self.processor:
            # verl's own copy stays in OmegaConf's types, which processors refuse.
            rows = [{**row, "mm_processor_kwargs": processor_args_of(self.config)} for row in rows]
        if not self.config.trainer.use_v1:
            [row] = rows
            return _output(self._within_widths(row), result, metrics)
        return [] if result.entry.dispensable else [_output(row, result, metrics) for row in rows]

    def _fields(self, row: Row, result: Result) -> dict[str, Any]:
        fields = row.model_dump(include=_SHARED_FIELDS)
        if row.images:
            decoder = decoder_of(self.rollout_config)
            fields["multi_modal_data"] = {"images": [decode_image(image.data, decoder) for image in row.images]}
        if result.training:
            fields[RECORDED] = recorded(row)
            if row.routed_experts is not None:
                fields["routed_experts"] = row.routed_experts.astype(np.int16)
        return fields

    def _placeholder(self, result: Result) -> dict[str, Any]:
        """The shape of verl's own padding rows."""
        end = self.tokenizer.eos_token_id
        prompt_ids = [end] * min(SYNTHETIC_PADDING_SEQ_LEN - 1, self.rollout_config.prompt_length)
        routes = {} if result.filler is None else {"routed_experts": result.filler.repeat(len(prompt_ids), axis=0)}
        response = {"response_ids": [end], "response_mask": [0], "response_logprobs": [0.0]}
        return {"prompt_ids": prompt_ids, **response, **routes}

    def _within_widths(self, row: dict[str, Any]) -> dict[str, Any]:
        """The end of a long prompt moves into the response as context, so routes and images keep their places."""
        width = self.rollout_config.prompt_length
        moved = row["prompt_ids"][width:]
        response_ids = moved + row["response_ids"]
        if len(response_ids) > self.rollout_config.response_length:
            raise RollcageError(f"a response of {len(response_ids)} tokens does not fit rollout.response_length")
        return {
            **row,
            "prompt_ids": row["prompt_ids"][:width],
            "response_ids": response_ids,
            "response_mask": [0] * len(moved) + row["response_mask"],
            "response_logprobs": [0.0] * len(moved) + row["response_logprobs"],
        }


def _output(row: dict[str, Any], result: Result, metrics: AgentLoopMetrics) -> AgentLoopOutput:
    entry, episode = result.entry, result.entry.episode
    # verl averages these in validation, and skips a None. The legacy trainer needs the same keys on every row.
    report = {
        "scored": float(entry.scored),
        "scored_reward": entry.reward if entry.scored else None,
        "sampled_tokens": episode.sampled_tokens,
        "delivered_tokens": episode.delivered_tokens,
        "outcome": episode.outcome,
        "episode_id": episode.episode_id,
    }
    oldest, newest = result.steps
    fields = {"num_turns": 0, **row}
    extra = {RECORDED: fields.pop(RECORDED, None), "min_global_steps": oldest, "max_global_steps": newest}
    return AgentLoopOutput(
        **fields,
        reward_score=entry.reward,
        metrics=metrics,
        extra_fields={"reward_extra_info": report, **extra},
    )
