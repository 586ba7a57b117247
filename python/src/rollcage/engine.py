"""Exposes a trainer's own `generate` call as an engine, for `rollcage serve --engine-kind shim`."""

import asyncio
import base64
import inspect
import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

import numpy as np
from aiohttp import web
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, PrivateAttr, ValidationError, ValidationInfo, field_validator

from . import _loop
from .errors import RollcageError
from .images import UnreadableImage
from .types import Version

log = logging.getLogger("rollcage")

LogprobsMode = Literal["raw_logprobs", "tempered_logprobs", "processed_logprobs", "unknown"]
MAX_BODY_BYTES = 2**30
"""Each call holds every image of its prompt. This is more than the gateway can write."""


class EngineRequest(BaseModel):
    """Sample with exactly these values and no penalty. `top_k` is off at -1 or 0, and temperature 0 is greedy."""

    session_id: str
    """Calls with one id share a prefix, and so should go to one replica."""
    prompt_ids: list[int]
    temperature: float
    top_p: float
    top_k: int
    max_tokens: int
    stop_ids: list[int]
    cache_salt: str | None
    """Changes with each weight update."""
    seed: int = Field(default_factory=lambda: secrets.randbits(31))
    """Differs for each call. Pass it on if replicas share a seed, or they can repeat each other's samples."""
    json_schema: dict[str, Any] | None = None
    """Only with `takes_schema`: a grammar must hold the ids to this, from the first. Their logprobs are not read."""
    routes_from: int | None = None
    """Only with `gives_routes`: `routed_experts` are wanted, from this position of the expanded prompt on."""
    images: list[bytes] = Field(default_factory=list, repr=False)
    """Only with `takes_images`: the prompt's image files, in order. `prompt_ids` has one placeholder for each."""
    call_id: str = ""
    _interrupted: bool = PrivateAttr(default=False)

    @field_validator("images")
    @classmethod
    def _files(cls, images: list[bytes], info: ValidationInfo) -> list[bytes]:
        return [base64.b64decode(each, validate=True) for each in images] if info.mode == "json" else images

    @property
    def interrupted(self) -> bool:
        """A pause is waiting for this call. To shorten that, return the ids so far with `aborted=True`."""
        return self._interrupted


class _Unset(Enum):
    ANNOUNCED = "announced"


@dataclass(frozen=True)
class Generation:
    ids: Sequence[int]
    """With the stop id that ended them, if one did."""
    logprobs: Sequence[float]
    aborted: bool = False
    """The engine gave up part-way, as for a weight update. The gateway asks again for the rest."""
    version: Version | None | _Unset = _Unset.ANNOUNCED
    """The weights that sampled all of it, or None if unknown or mixed. By default, the version last announced."""
    routed_experts: ArrayLike | None = None
    """`[positions, layers, top_k]`, from `routes_from` or from 0. Every id but the last sampled one has a position."""
    prompt_ids: Sequence[int] | None = None
    """The prompt that the engine really used, with its images expanded. A request with images needs it."""
    replica: str | None = None
    """Which of several engines sampled it."""


Generate = Callable[[EngineRequest], Generation | Awaitable[Generation]]


def _routes(given: ArrayLike | None, start: int, end: int) -> dict[str, Any]:
    """Those of the positions from `start` up to `end`, in the smallest type that holds them."""
    if given is None:
        raise ValueError("generate was asked for routed_experts and gave none")
    routes = np.asarray(given)
    if routes.ndim != 3 or routes.dtype.kind not in "iu" or len(routes) not in (end - start, end):
        raise ValueError(
            f"generate gave routed_experts of {routes.dtype} and shape {list(routes.shape)}, where integers of shape "
            f"[positions, layers, top_k] were due: {end - start} positions from routes_from, or {end} from 0"
        )
    routes = routes[len(routes) - (end - start) :]
    lowest, highest = int(routes.min()), int(routes.max())
    if lowest < 0 or highest >= 2**16:
        raise ValueError(f"generate routed a token to expert {lowest if lowest < 0 else highest}")
    packed = routes.astype("<u2" if highest > 255 else "u1", copy=False)
    return {"dtype": packed.dtype.name, "shape": packed.shape, "data": base64.b64encode(packed.tobytes()).decode()}


def _reply(request: EngineRequest, generation: Generation, prompt_tokens: int) -> dict[str, Any]:
    ids, logprobs = [int(token) for token in generation.ids], [float(value) for value in generation.logprobs]
    if request.json_schema is not None:
        logprobs = []
    elif not all(map(math.isfinite, logprobs)):
        raise ValueError("generate gave a logprob that is not finite")
    if any(token in request.stop_ids for token in ids[:-1]):
        raise ValueError("generate went on after a stop id; is its reply padded?")
    if ids and ids[-1] in request.stop_ids:
        finish_reason = "stop"
    elif len(ids) >= request.max_tokens:
        finish_reason = "length"
    elif generation.aborted:
        finish_reason = "abort"
    else:
        # Taking it for a whole reply would train a turn that has no end.
        raise ValueError(f"generate ended after {len(ids)} of {request.max_tokens} tokens, and not on a stop id")
    reply: dict[str, Any] = {"ids": ids, "logprobs": logprobs, "finish_reason": finish_reason}
    if generation.version is not _Unset.ANNOUNCED:
        reply["version"] = generation.version
    if generation.replica is not None:
        reply["replica"] = str(generation.replica)
    # A call that was given up before its first token may have neither a prompt nor routes to show.
    if ids and generation.prompt_ids is not None:
        reply["prompt_ids"] = [int(token) for token in generation.prompt_ids]
        prompt_tokens = len(generation.prompt_ids)
    elif ids and request.images:
        raise ValueError("generate was given images, and did not say in prompt_ids how they were expanded")
    if ids and request.routes_from is not None:
        reply["routed_experts"] = _routes(generation.routed_experts, request.routes_from, prompt_tokens + len(ids) - 1)
    return {**reply, "prompt_tokens": prompt_tokens}


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"code": status, "message": message}}, status=status)


class EngineServer:
    """Serves `generate` over HTTP. An async one is cancelled when its caller leaves, and a plain one runs on a thread.

    `async with` serves on the running loop, and `with` on a thread. Set `salts_cache` if `generate` passes
    `cache_salt` on to its engine, or keeps no cache between calls, and `takes_schema` if it honours `json_schema`.
    Set `gives_routes` if it honours `routes_from`, and `takes_images` if it reads `images`. It refuses an image by
    raising `UnreadableImage`, which blames the agent and not the engine. Callers need `key`, which `url` holds.
    """

    def __init__(
        self,
        generate: Generate,
        *,
        context_length: int,
        model: str = "policy",
        logprobs_mode: LogprobsMode = "unknown",
        salts_cache: bool = False,
        takes_schema: bool = False,
        gives_routes: bool = False,
        takes_images: bool = False,
        host: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        self._generate = generate
        self._card = {
            "id": model,
            "max_model_len": context_length,
            "logprobs_mode": logprobs_mode,
            "salts_cache": salts_cache,
            "takes_schema": takes_schema,
            "gives_routes": gives_routes,
            "takes_images": takes_images,
        }
        self._address = (host, port)
        self.key = secrets.token_hex(16)
        self._runner: web.AppRunner | None = None
        self._running: dict[str, EngineRequest] = {}
        self.loop: asyncio.AbstractEventLoop | None = None
        """The one that it serves on."""

    @property
    def url(self) -> str:
        if not self._runner:
            raise RollcageError("this engine server is not running")
        host = self._address[0]
        return f"http://{f'[{host}]' if ':' in host else host}:{self._runner.addresses[0][1]}/?key={self.key}"

    async def __aenter__(self) -> "EngineServer":
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/generate", self._answer)
        app.router.add_post("/interrupt", self._interrupt)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *self._address, backlog=4096).start()
        except BaseException:
            await runner.cleanup()
            raise
        self._runner, self.loop = runner, asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    def __enter__(self) -> "EngineServer":
        return _loop.run(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        _loop.run(self.__aexit__())

    def _admit(self, incoming: web.Request) -> None:
        given = incoming.query.get("key") or incoming.headers.get("authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(given.encode(errors="replace"), self.key.encode()):
            raise web.HTTPUnauthorized(text="the URL's key is missing or wrong")

    async def _models(self, incoming: web.Request) -> web.Response:
        self._admit(incoming)
        return web.json_response({"data": [self._card]})

    async def _answer(self, incoming: web.Request) -> web.Response:
        self._admit(incoming)
        try:
            request = EngineRequest.model_validate_json(await incoming.read())
        except ValidationError as error:
            return _error(400, str(error))
        # Counted first, in case `generate` appends to the list.
        prompt_tokens = len(request.prompt_ids)
        self._running[request.call_id] = request
        try:
            return web.json_response(_reply(request, await self._call(request), prompt_tokens))
        except UnreadableImage as error:
            return _error(400, str(error))
        except Exception as error:
            log.exception("generate failed")
            return _error(500, f"{type(error).__name__}: {error}")
        finally:
            self._running.pop(request.call_id, None)

    async def _interrupt(self, incoming: web.Request) -> web.Response:
        self._admit(incoming)
        if request := self._running.get((await incoming.json())["call_id"]):
            request._interrupted = True
        return web.json_response({})

    async def _call(self, request: EngineRequest) -> Generation:
        generate = self._generate
        is_async = inspect.iscoroutinefunction(generate)
        result = generate(request) if is_async else await asyncio.to_thread(generate, request)
        return result if isinstance(result, Generation) else await result
