"""The trainer's own model as an engine. It samples on the trainer's thread, so never during an update."""

import asyncio
import queue
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .._seeds import Seeds
from ..engine import EngineRequest, Generation
from .sampler import sample_batch

# A batch begins once it is full, or no call has come for this long.
QUIET_S = 0.3

Waiting = tuple[EngineRequest, "Future[Generation]"]


class ModelEngine:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._waiting: queue.SimpleQueue[Waiting] = queue.SimpleQueue()
        self._seeds = Seeds()
        self.training_tokens = 0
        """Those sampled so far, outside evaluation."""

    async def generate(self, request: EngineRequest) -> Generation:
        reply: Future[Generation] = Future()
        self._waiting.put((request, reply))
        return await asyncio.wrap_future(reply)

    def serve_until(self, done: "Future[Any]", model: Any, seed: str) -> None:
        self._seeds.begin(seed)
        was_training = model.training
        model.eval()
        try:
            while not done.done():
                if batch := self._next_batch():
                    requests = [request for request, _ in batch]
                    seeds = [self._seeds.draw(request.prompt_ids) for request in requests]
                    generations = sample_batch(model, requests, seeds)
                    for (_, reply), generation in zip(batch, generations, strict=True):
                        self.training_tokens += len(generation.ids) if was_training else 0
                        reply.set_result(generation)
        finally:
            model.train(was_training)

    def _next_batch(self) -> list[Waiting]:
        batch: list[Waiting] = []
        with suppress(queue.Empty):
            while len(batch) < self._batch_size:
                batch.append(self._waiting.get(timeout=QUIET_S))
        return [(request, reply) for request, reply in batch if reply.set_running_or_notify_cancel()]
