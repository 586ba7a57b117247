"""Samples for the Rollcage server through verl's rollout servers."""

import asyncio
import copy
import functools
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from verl.workers.rollout.llm_server import FullyAsyncLLMServerClient, LLMServerClient

from .._seeds import Seeds
from ..engine import EngineRequest, Generation
from .plan import Plan
from .vision import Vision

# As long as verl's own client rests after an abort.
REST_S = 1.0

_replica: ContextVar[str | None] = ContextVar("replica", default=None)


def _piecewise(client: Any) -> Any:
    """The client's `generate`, which notes the balancer's choice in `_replica`, and returns at an abort.

    verl's own resuming hides where the weights changed, and takes the next piece's routes for one that lost its own.
    """
    client = copy.copy(client)
    acquire = client._acquire_server

    async def acquire_and_note(*args: Any, **kwargs: Any) -> Any:
        name, server = await acquire(*args, **kwargs)
        _replica.set(name)
        return name, server

    client._acquire_server = acquire_and_note
    resumes = type(client).generate is FullyAsyncLLMServerClient.generate
    return functools.partial(LLMServerClient.generate, client) if resumes else client.generate


def _is_aborted(output: Any) -> bool:
    return output.stop_reason in ("abort", "aborted")


class Sampler:
    def __init__(self, plan: Plan, client: Any) -> None:
        self._plan = plan
        self._ask = _piecewise(client)
        self.vision = Vision.load(plan.images) if plan.images else None
        self._vision_thread = ThreadPoolExecutor(1)
        # By session, since verl wants both ends of an episode's versions.
        self._steps: dict[str, set[int]] = {}
        self._latest_step = 0
        self._seeds = Seeds()

    def begin_batch(self, number: int) -> None:
        self._seeds.begin(f"{self._plan.seed} {number}")

    def take_steps(self, session_id: str | None) -> tuple[int, int]:
        """The oldest and newest weights that sampled the session."""
        steps = self._steps.pop(session_id or "", None) or {self._latest_step}
        return min(steps), max(steps)

    async def generate(self, request: EngineRequest) -> Generation:
        shown, expanded = {}, None
        if request.images and self.vision:
            images, expanded = await asyncio.get_running_loop().run_in_executor(
                self._vision_thread, self.vision.prepare, request.prompt_ids, request.images
            )
            shown = {"image_data": images, "mm_processor_kwargs": self.vision.settings.processor_args}
        output = await self._next_piece(request, shown)
        oldest, newest = (output.extra_fields.get(key) for key in ("min_global_steps", "max_global_steps"))
        if output.token_ids and (steps := {oldest, newest} - {None}):
            self._steps.setdefault(request.session_id, set()).update(steps)
            self._latest_step = max(self._latest_step, *steps)
        return Generation(
            output.token_ids,
            output.log_probs or [],
            aborted=_is_aborted(output),
            version=oldest if oldest == newest else None,
            routed_experts=output.routed_experts,
            prompt_ids=expanded,
            replica=_replica.get(),
        )

    async def _next_piece(self, request: EngineRequest, shown: dict[str, Any]) -> Any:
        """The servers can abort every call for a whole training step, which the gateway would take for a failure."""
        while True:
            output = await self._ask(
                request.session_id, prompt_ids=request.prompt_ids, sampling_params=self._values(request), **shown
            )
            lost_routes = request.routes_from is not None and output.routed_experts is None
            if not _is_aborted(output) or (output.token_ids and not lost_routes):
                return output
            await asyncio.sleep(REST_S)

    def _values(self, request: EngineRequest) -> dict[str, Any]:
        seed = {} if self._plan.seed is None else {"seed": self._seeds.draw(request.prompt_ids)}
        return {
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": request.top_k or -1,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "max_tokens": request.max_tokens,
            "stop_token_ids": request.stop_ids,
            "logprobs": True,
            **seed,
        }
