"""A group with routed experts, on its way to NumPy: its time by each form, what that costs model calls, and its disk.

It is played through real sandboxes, gateway and store. Takes any of `own`, `calls`, `lists` and `shards`, or all.
"""

import asyncio
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import numpy as np
from rollcage import EngineRequest, EngineServer, Generation, LocalServer

EPISODES, TOKENS, LAYERS, TOP_K, EXPERTS = 8, 32_000, 48, 8, 128
ROUTE_BYTES = EPISODES * (TOKENS - 1) * LAYERS * TOP_K
REPLY_TOKENS, FIRST_ADDED, END = 500, 151_643, 151_645
HERE = Path(__file__).parent / "delivery"
AGENT = f"cat > /tmp/a.mjs <<'END'\n{(HERE / 'agent.mjs').read_text()}END\n/rollcage/bin/node /tmp/a.mjs {TOKENS}"
TASK = {"id": "t", "prompt": "Go on.", "grader": {"kind": "command", "command": "true"}}
CALL_GAP_S = 0.01
WAYS = {
    "binary": "A delivery as MessagePack",
    "json": "A delivery as JSON, with base64",
    "finalize-rows": "Finalize, as for its own runner",
    "finalize-binary": "Finalize, as MessagePack",
    "finalize-json": "Finalize, as JSON",
}

os.environ["ROLLCAGE_ADMIN_KEY"] = "bench-admin-key-0123456789"
random = np.random.default_rng(0)


async def generate(request: EngineRequest) -> Generation:
    """Says words from its prompt, and ends an episode at exactly `TOKENS`."""
    prompt = request.prompt_ids
    left = TOKENS - len(prompt)
    count = min(left if left < 3 * REPLY_TOKENS else REPLY_TOKENS, request.max_tokens)
    words = [token for token in prompt[-300:] if 1000 < token < FIRST_ADDED]
    shape = (len(prompt) + count - 1 - (request.routes_from or 0), LAYERS, TOP_K)
    return Generation(
        [*random.choice(words, count - 1), END],
        -random.exponential(size=count).astype(np.float32),
        routed_experts=random.integers(EXPERTS, size=shape, dtype=np.uint8),
    )


@contextmanager
def serving(folder: Path, engine: EngineServer, sharded: bool) -> Iterator[tuple[LocalServer, LocalServer]]:
    """Gives the service, and the gateway that holds its sessions."""
    model = {"model": ".venv/bench/qwen3", "engine": engine, "routed_experts": True}
    runner = {"agent_command": AGENT, "store": folder / "runner", "retries": 0}
    with ExitStack() as stack:
        gateway = stack.enter_context(LocalServer(**model, **({"store": folder / "shard"} if sharded else runner)))
        yield stack.enter_context(LocalServer(gateway=gateway.url, **runner)) if sharded else gateway, gateway


def disk_of(store: Path) -> int:
    for path in store.glob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(path.stat().st_size for path in store.rglob("*"))


def client(way: str, service: LocalServer, gateway: LocalServer) -> subprocess.Popen[str]:
    """A process of its own, which has warmed up when it prints its first line, and begins when its input ends."""
    command = [sys.executable, str(HERE / "trainer.py"), way, service.url, gateway.url]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert child.stdout and child.stdout.readline(), f"{way} failed"
    return child


def times_of(child: subprocess.Popen[str]) -> list[float]:
    times: list[float] = json.loads(child.communicate()[0])
    return times


async def calls_during(gateway: LocalServer, work: Any) -> list[float]:
    """The milliseconds of each short model call, for as long as `work` takes. Each has a session of its own."""
    running, delays = asyncio.ensure_future(work), []
    body = {"messages": [{"role": "user", "content": "Please answer briefly"}], "max_tokens": 2}
    headers = {"authorization": f"Bearer {gateway.admin_key}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
        while not running.done():
            # The session's opening counts too, so that the gateway is never held unseen for longer than the gap.
            start = time.perf_counter()
            session = await (await http.post(f"{gateway.url}/sessions", json={})).json()
            await (await http.post(f"{session['base_url']}/chat/completions", json=body)).read()
            delays.append(1000 * (time.perf_counter() - start))
            await asyncio.sleep(CALL_GAP_S)
    await running
    return delays


def print_table(title: str, head: list[str], rows: list[list[str]]) -> None:
    lines = ["| " + " | ".join(cells) + " |" for cells in [head, ["---"] * len(head), *rows]]
    print("\n".join([f"\n## {title}\n", *lines]), flush=True)


def measure(engine: EngineServer, sharded: bool, chosen: set[str]) -> None:
    where = "with a shard" if sharded else "on the service's own gateway"
    with TemporaryDirectory(prefix="rollcage-bench-") as name:
        folder = Path(name)
        with serving(folder, engine, sharded) as (service, _):
            service.client().submit(TASK, id="g", n=EPISODES)
            rows = [row for episode in service.client().wait("g").episodes for row in episode.trajectories]
            assert [np.shape(row.routed_experts) for row in rows] == [(TOKENS - 1, LAYERS, TOP_K)] * EPISODES
        sizes = {store.name: disk_of(store) for store in sorted(folder.iterdir())}
        print_table(
            f"Disk {where}, after {rows[0].num_turns} turns of each episode",
            ["Store", "MB", "Times the routes"],
            [[store, f"{size / 2**20:.1f}", f"{size / ROUTE_BYTES:.3f}"] for store, size in sizes.items()],
        )

        with serving(folder, engine, sharded) as (service, gateway):
            forms = {"binary": "MessagePack", "json": "JSON, with base64"}
            forms |= {"lists": "JSON, with lists of numbers"} if "lists" in chosen else {}
            times = {way: times_of(client(way, service, gateway)) for way in forms}
            medians = {way: statistics.median(each) for way, each in times.items()}
            print_table(
                f"From the request to NumPy, {where}",
                ["Form", "Median, ms", "Times MessagePack", "Each round"],
                [
                    [
                        forms[way],
                        f"{ms:.0f}",
                        f"{ms / medians['binary']:.1f}",
                        ", ".join(f"{t:.0f}" for t in times[way]),
                    ]
                    for way, ms in medians.items()
                ],
            )
            if "calls" not in chosen:
                return

            asyncio.run(calls_during(gateway, asyncio.sleep(3)))
            delays = {"Nothing": asyncio.run(calls_during(gateway, asyncio.sleep(3)))}
            for way, label in WAYS.items():
                child = client(way, service, gateway)
                delays[label] = asyncio.run(calls_during(gateway, asyncio.to_thread(times_of, child)))
            print_table(
                "Model calls meanwhile",
                ["During", "Calls", "Median, ms", "95th percentile", "Longest"],
                [
                    [label, str(len(each)), *(f"{ms:.0f}" for ms in np.percentile(each, [50, 95, 100]))]
                    for label, each in delays.items()
                ],
            )


if __name__ == "__main__":
    parts = set(sys.argv[1:] or ["own", "calls", "lists", "shards"])
    with EngineServer(generate, context_length=2 * TOKENS, gives_routes=True) as served:
        if parts - {"shards"}:
            measure(served, False, parts)
        if "shards" in parts:
            measure(served, True, set())
