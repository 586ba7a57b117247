"""Finds the SGLang servers behind the trainer's router, and keeps Rollcage's replicas equal to them."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp

from ..errors import RollcageError
from ..server import LocalServer

log = logging.getLogger("rollcage")

ANSWER_S = 60


async def _ask(method: str, url: str, **options: Any) -> Any:
    try:
        async with aiohttp.request(method, url, timeout=aiohttp.ClientTimeout(total=ANSWER_S), **options) as response:
            if response.status != 200:
                raise RollcageError(f"{url} answered {response.status}: {(await response.text())[:300]}")
            return await response.json(content_type=None)
    except (aiohttp.ClientError, asyncio.TimeoutError) as error:
        raise RollcageError(f"{url} gave no answer: {str(error) or type(error).__name__}") from error


async def _listed(args: Any) -> list[str]:
    router = f"http://{args.sglang_router_ip}:{args.sglang_router_port}"
    if getattr(args, "use_miles_router", False):
        urls = (await _ask("GET", f"{router}/list_workers"))["urls"]
    else:
        workers = (await _ask("GET", f"{router}/workers"))["workers"]
        if any(worker.get("worker_type") in ("prefill", "decode") for worker in workers):
            raise RollcageError("--sglang-config: Rollcage cannot sample from separate prefill and decode servers")
        urls = [worker["url"] for worker in workers]
    # A router that knows of data parallelism lists each rank.
    return list(dict.fromkeys(re.sub(r"@\d+$", "", url) for url in urls))


async def _version_of(url: str) -> str | None:
    for route in ("/model_info", "/get_weight_version"):
        try:
            return str((await _ask("GET", url + route))["weight_version"])
        except (RollcageError, KeyError) as error:
            failure = error
    log.warning("the SGLang server at %s is left out of this rollout: %s", url, failure)
    return None


async def find_workers(args: Any) -> tuple[list[str], str]:
    """Gives the servers that answer, and the trainer's name for the weights that they all hold."""
    urls = await _listed(args)
    answers = zip(urls, await asyncio.gather(*map(_version_of, urls)), strict=True)
    versions = {url: version for url, version in answers if version is not None}
    if not versions:
        raise RollcageError(f"none of the {len(urls)} SGLang servers that the router lists gave its weights' version")
    if len(set(versions.values())) > 1:
        held = ", ".join(f"{url} has {version}" for url, version in versions.items())
        raise RollcageError(f"the SGLang servers hold different weights, so one missed an update: {held}")
    return list(versions), next(iter(versions.values()))


async def name_at_launch(url: str) -> str | None:
    """Weights that come from disk rename the model each time, so a server that joins later is known only by this."""
    with suppress(RollcageError):
        name: str | None = (await _ask("GET", f"{url}/server_info")).get("served_model_name")
        return name
    return None


class Replicas:
    def __init__(self, server: LocalServer) -> None:
        self._url = f"{server.url}/engines"
        self._headers = {"authorization": f"Bearer {server.admin_key}"}

    async def set(self, urls: Sequence[str]) -> None:
        """The new ones come first, since the last one cannot be removed."""
        known = await self._list()
        for url in set(urls) - {replica["url"].rstrip("/") for replica in known}:
            await _ask("POST", self._url, headers=self._headers, json={"url": url})
        for replica in known:
            if replica["url"].rstrip("/") not in urls:
                await self._remove(replica)

    async def drop_failed(self) -> None:
        """Rollcage would go on probing them, and SGLang samples to answer a probe, even with its memory given away."""
        for replica in await self._list():
            if replica["state"] != "up":
                # The last one has to stay.
                with suppress(RollcageError):
                    await self._remove(replica)

    async def _list(self) -> Any:
        return (await _ask("GET", self._url, headers=self._headers))["engines"]

    async def _remove(self, replica: Any) -> None:
        await _ask("DELETE", f"{self._url}/{replica['id']}", headers=self._headers)
