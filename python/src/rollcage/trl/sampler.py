"""Samples a batch from a `transformers` model, with each request's own settings."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.modeling_outputs import CausalLMOutputWithPast

from ..engine import EngineRequest, Generation


def _draw(logits: torch.Tensor, request: EngineRequest, generator: torch.Generator) -> tuple[int, float]:
    """The logprob is taken after the temperature and before truncation, as TRL takes its own."""
    logprobs = torch.log_softmax(logits / (request.temperature or 1), dim=-1)
    if request.temperature == 0:
        token = int(logprobs.argmax())
    elif request.top_k <= 0 and request.top_p == 1:
        token = int(torch.multinomial(logprobs.exp(), 1, generator=generator))
    else:
        best, ids = logprobs.topk(min(request.top_k, len(logprobs)) if request.top_k > 0 else len(logprobs))
        chances = best.softmax(dim=-1)
        chances[chances.cumsum(dim=-1) - chances >= request.top_p] = 0
        token = int(ids[torch.multinomial(chances, 1, generator=generator)])
    return token, float(logprobs[token])


def _step(model: Any, new_ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
    positions = (mask.cumsum(dim=-1) - 1).clamp(min=0)[:, -new_ids.shape[1] :]
    # Newer releases of transformers have renamed it.
    name = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
    inputs = {"input_ids": new_ids, "attention_mask": mask, "position_ids": positions, name: cache}
    with torch.no_grad():
        output = model(**inputs, use_cache=True, logits_to_keep=1)
    return output.logits[:, -1].float().cpu(), output[name]


def sample_batch(model: Any, requests: Sequence[EngineRequest], seeds: Sequence[int]) -> list[Generation]:
    def tensor(values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, device=model.device)

    # A group's first calls are equal, and are read once.
    prompts = list(dict.fromkeys(tuple(request.prompt_ids) for request in requests))
    width = max(map(len, prompts))
    mask = tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    logits, cache = _step(model, tensor([[0] * (width - len(prompt)) + [*prompt] for prompt in prompts]), mask, None)

    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    ids: list[list[int]] = [[] for _ in requests]
    logprobs: list[list[float]] = [[] for _ in requests]
    # For each request that goes on, its row of the batch.
    rows = {at: prompts.index(tuple(request.prompt_ids)) for at, request in enumerate(requests)}
    while True:
        for at, row in list(rows.items()):
            token, logprob = _draw(logits[row], requests[at], generators[at])
            ids[at].append(token)
            logprobs[at].append(logprob)
            if token in requests[at].stop_ids or len(ids[at]) == requests[at].max_tokens:
                del rows[at]
        if not rows:
            return [Generation(*reply) for reply in zip(ids, logprobs, strict=True)]
        if (kept := list(rows.values())) != list(range(len(mask))):
            cache.reorder_cache(tensor(kept))
            mask = mask[tensor(kept)]
        mask = torch.cat([mask, mask.new_ones(len(mask), 1)], dim=1)
        logits, cache = _step(model, tensor([ids[at][-1:] for at in rows]), mask, cache)
        rows = {at: row for row, at in enumerate(rows)}
