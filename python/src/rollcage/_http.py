"""One server's admin API. Every call is safe to repeat, so a failed one is tried again."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
import numpy as np

from .errors import ApiError, RollcageError, Unreachable

FIRST_DELAY_S = 0.05
LONGEST_DELAY_S = 2.0
WATCH_S = 0.5
# Above the longest wait that the client asks of the server.
SILENCE_S = 120
MSGPACK = "application/vnd.msgpack"
READ_BYTES = 2**22

on_bytes: ContextVar[Callable[[], None]] = ContextVar("on_bytes", default=lambda: None)
"""Told whenever a part of a successful reply has come."""


def _plain(value: Any) -> Any:
    """Data sets hand out NumPy values and their own kinds of mapping."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain, allow_nan=False)


def _refusal(status: int, text: str) -> ApiError:
    try:
        error = json.loads(text)["error"]
        return ApiError(status, error["code"], error["message"])
    except (ValueError, KeyError, TypeError):
        return ApiError(status, "unknown", text[:300])


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async for chunk, _ in response.content.iter_chunks():
        on_bytes.get()()
        yield chunk


async def _whole(response: aiohttp.ClientResponse) -> bytearray:
    return bytearray().join([chunk async for chunk in _chunks(response)])


async def _unpacked(response: aiohttp.ClientResponse) -> Any:
    """The body is copied once, as it comes. Its bytes are views of that copy, which NumPy takes as they are."""
    if response.content_length is None or "content-encoding" in response.headers:
        body = memoryview(await _whole(response))
    else:
        # NumPy asks for huge pages, which fill faster.
        body, size = np.empty(response.content_length, np.uint8).data, 0
        async for chunk in _chunks(response):
            body[size : size + len(chunk)] = chunk
            size += len(chunk)
        body = body[:size]
    return msgspec.msgpack.decode(body, ext_hook=lambda _code, view: view)


class Server:
    def __init__(self, url: str, admin_key: str, retry_s: float, *, binary: bool = False) -> None:
        self.url = url
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise RollcageError("a server's URL must start with http:// or https://")
        self._headers = {"authorization": f"Bearer {admin_key}", "content-type": "application/json"}
        if binary:
            self._headers["accept"] = f"{MSGPACK}, application/json;q=0.5"
        self._retry_s = retry_s

    @property
    def name(self) -> str:
        """Without the parts that can hold a secret."""
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}{self._url.path}"

    async def call(self, route: str, body: Mapping[str, Any] | None = None, silence_s: float | None = SILENCE_S) -> Any:
        """A GET, or with a body a POST."""
        data = None if body is None else to_json(body)
        failing_since: float | None = None
        delay = FIRST_DELAY_S
        while True:
            try:
                return await self._send(route, data, silence_s)
            except (aiohttp.ClientError, asyncio.TimeoutError, ApiError) as error:
                if isinstance(error, ApiError) and error.status < 500:
                    raise
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since >= self._retry_s:
                    cause = str(error) or type(error).__name__
                    raise Unreachable(f"{self.name} failed for {self._retry_s:g} s: {cause}") from error
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_DELAY_S)

    async def watch(self, patience_s: float) -> Unreachable:
        """Returns once it has given no answer for so long."""
        while True:
            asked = asyncio.ensure_future(self.call("/weights"))
            try:
                # Not `wait_for`: before Python 3.12 it swallows a cancellation that comes together with the answer.
                await asyncio.wait([asked], timeout=patience_s)
                if not asked.done():
                    return Unreachable(f"{self.name} gave no answer for {patience_s:g} s")
                asked.result()
            except Unreachable as error:
                return error
            finally:
                asked.cancel()
                await asyncio.gather(asked, return_exceptions=True)
            await asyncio.sleep(WATCH_S)

    async def _send(self, route: str, data: str | None, silence_s: float | None) -> Any:
        url = self._url._replace(path=self._url.path.rstrip("/") + route).geturl()
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=silence_s)
        # A connection a call ties the client to no event loop, and leaves nothing to close or to carry across a fork.
        method = "GET" if data is None else "POST"
        async with aiohttp.request(
            method, url, data=data, headers=self._headers, timeout=timeout, read_bufsize=READ_BYTES
        ) as response:
            if response.status != 200:
                raise _refusal(response.status, await response.text())
            if response.content_type == MSGPACK:
                return await _unpacked(response)
            return json.loads(await _whole(response))
