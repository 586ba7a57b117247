"""Samples from ids on NeMo-RL's vLLM servers, which have a chat route and no completions route.

That route replaces the rendered messages, up to their last end-of-sequence id, with `required_prefix_token_ids`. So one
empty message supplies the generation prompt, and all the rest goes in as ids. The reply says which ids were used.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
from rollcage import EngineRequest, Generate, Generation, RollcageError
from rollcage.nemo_gym import read_routes


def _prefix(request: EngineRequest) -> list[int]:
    ends = [at for at, token in enumerate(request.prompt_ids) if token in request.stop_ids]
    if not ends:
        raise RollcageError("NeMo-RL joins ids at an end-of-sequence id, and this model's prompt has none")
    return request.prompt_ids[: ends[-1] + 1]


def _body(request: EngineRequest, model: str, template_args: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "model": model,
        "messages": [{"role": "user", "content": ""}],
        # They can change the generation prompt, which is all that the server renders.
        "chat_template_kwargs": template_args,
        "required_prefix_token_ids": _prefix(request),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k or -1,
        # Left out, these would come from the model's generation_config.json.
        "min_p": 0,
        "repetition_penalty": 1,
        "max_tokens": request.max_tokens,
        "stop_token_ids": request.stop_ids,
        "logprobs": True,
        "top_logprobs": 0,
        "return_tokens_as_token_ids": True,
    }


def chat_generate(urls: Sequence[str], model: str, template_args: Mapping[str, Any]) -> Generate:
    """`urls` end in /v1."""

    async def generate(request: EngineRequest) -> Generation:
        url = urls[zlib.crc32(request.session_id.encode()) % len(urls)]
        # The gateway has the time limit.
        timeout = aiohttp.ClientTimeout(total=None)
        async with aiohttp.request(
            "POST", f"{url}/chat/completions", json=_body(request, model, template_args), timeout=timeout
        ) as reply:
            if reply.status != 200:
                raise RollcageError(f"NeMo-RL answered HTTP {reply.status}: {(await reply.text())[:300]}")
            message = (await reply.json())["choices"][0]["message"]
        if message.get("prompt_token_ids") != request.prompt_ids:
            raise RollcageError(
                "NeMo-RL did not confirm the ids that it was to sample from: give both sides the same template, "
                "put its arguments in settings.template_args, and do not force a tool call or begin the reply"
            )
        routes = message.get("routed_experts")
        if (routes is None) != (request.routes_from is None):
            raise RollcageError("set both of policy.router_replay.enabled and settings.routed_experts, or neither")
        ids, logprobs = message["generation_token_ids"], message["generation_log_probs"]
        return Generation(ids, logprobs, routed_experts=routes and read_routes(routes))

    return generate
