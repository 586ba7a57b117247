"""Routes and images on their way from an engine to a trainer's rows, by both forms, with and without a shard."""

import base64
import hashlib
import json
import pickle
import sqlite3
import struct
import subprocess
import zlib
from contextlib import ExitStack, closing
from urllib.request import Request, urlopen

import msgspec
import numpy as np
import pytest
from support import PAD, node_agent, task

from rollcage import Client, EngineServer, Generation, LocalServer
from rollcage.server import find_command

KEY = "a-key-for-all-servers"
LAYERS, TOP_K, IMAGE_IDS = 48, 8, 5
MSGPACK = "application/vnd.msgpack"


def png(shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, pixels = struct.pack(">IIBBBBB", 40, 30, 8, 0, 0, 0, 0), zlib.compress((b"\0" + bytes([shade]) * 40) * 30)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


FILES = [png(10), png(200)]
PARTS = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(file).decode()}"}}
    for file in FILES
]
# No two episodes share their routes, and each is too long to be finalized on the gateway's own thread.
AGENT = node_agent(f"""const images = {json.dumps(PARTS)};
const words = (count) => ({{ type: "text", text: crypto.randomUUID().repeat(count) }});
await say(main, [words(100), images[0]]);
await say(main, [words(100)]);
await say(main, [images[1], words(100), images[0]]);
""")


def true_routes(ids, experts):
    """Each position's follow from all the ids up to it."""
    seeds, seed = [], 0
    for token in ids[:-1]:
        seeds.append(seed := zlib.crc32(struct.pack("<I", token), seed))
    mixed = np.array(seeds, np.uint64)[:, None] * (np.arange(LAYERS * TOP_K, dtype=np.uint64) * 2654435761 + 40503)
    return ((mixed >> 20) % experts).astype("u2" if experts > 256 else "u1").reshape(-1, LAYERS, TOP_K)


class Deployment:
    """One group of two, played and not acknowledged."""

    def __init__(self, stack, folder, model, experts, sharded):
        async def generate(request):
            prompt = [each for token in request.prompt_ids for each in [token] * (IMAGE_IDS if token == PAD else 1)]
            ids = [*b"Seen.", request.stop_ids[0]][: request.max_tokens]
            routes = true_routes(prompt + ids, experts)
            return Generation(ids, [-0.1] * len(ids), routed_experts=routes, prompt_ids=prompt, replica="first")

        config = {"num_hidden_layers": LAYERS, "num_experts_per_tok": TOP_K, "num_experts": experts}
        (model / "config.json").write_text(json.dumps({**config, "image_token_id": PAD, "vision_config": {}}))
        engine = EngineServer(generate, context_length=20_000, gives_routes=True, takes_images=True)
        gateway = {"model": model, "engine": stack.enter_context(engine), "routed_experts": True}
        runner = {"agent_command": AGENT, "store": folder / "runner", "retries": 0}
        self.stores = [folder / "runner", *([folder / "shard"] if sharded else [])]
        self.gateway = stack.enter_context(LocalServer(**gateway, **({"store": self.stores[1]} if sharded else runner)))
        self.service = stack.enter_context(LocalServer(gateway=self.gateway.url, **runner)) if sharded else self.gateway
        self.client = self.service.client()
        self.client.submit(task(grader={"kind": "command", "command": "true"}), id="g", n=2)
        self.group = self.client.wait("g")
        self.rows = [row for episode in self.group.episodes for row in episode.trajectories]
        assert len(self.rows) == 2, self.group

    def close(self):
        self.service.close()
        self.gateway.close()


@pytest.fixture
def deploy(tmp_path, model, monkeypatch):
    monkeypatch.setenv("ROLLCAGE_ADMIN_KEY", KEY)
    with ExitStack() as stack:
        yield lambda experts, sharded: Deployment(stack, tmp_path, model, experts, sharded)


def post(url, body, accept):
    with urlopen(
        Request(url, json.dumps(body).encode(), {"authorization": f"Bearer {KEY}", "accept": accept})
    ) as reply:
        if reply.headers.get_content_type() != MSGPACK:
            return "json", json.load(reply)
        return "binary", msgspec.msgpack.decode(reply.read(), ext_hook=lambda _, data: base64.b64encode(data).decode())


def command(name, stores, *flags):
    arguments = [*find_command(), name, *(f"--store={store}" for store in stores), *flags]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.mark.parametrize(("experts", "sharded"), [(128, False), (384, True)])
def test_both_forms_give_what_the_engine_gave(deploy, experts, sharded):
    served = deploy(experts, sharded)
    for row in served.rows:
        ids = row.prompt_ids + row.response_ids
        np.testing.assert_array_equal(row.routed_experts, true_routes(ids, experts), strict=True)
        assert row.routed_experts.flags.writeable and row.routed_experts.flags.aligned
        assert [image.data for image in row.images] == [FILES[0], FILES[1], FILES[0]]
        for image in row.images:
            assert (image.media_type, image.width, image.height) == ("image/png", 40, 30)
            assert image.digest == hashlib.sha256(image.data).hexdigest()
            assert ids[image.start : image.end] == [PAD] * IMAGE_IDS
        assert [(span.start, span.end, span.replica) for span in row.replica_spans] == [
            (span.start, span.end, "first") for span in row.version_spans
        ]
    assert Client(served.service.url, binary=False).wait("g") == served.group
    assert pickle.loads(pickle.dumps(served.group)) == served.group
    if experts <= 256:
        # Views of the one reply, and not copies.
        bodies = {id(row.routed_experts.base.base.obj) for row in served.rows}
        assert len(bodies) == 1

    receive = f"{served.service.url}/rollouts/receive"
    finalize = f"{served.gateway.url}/sessions/{served.group.episodes[0].session_id}/finalize"
    for url, body in [(receive, {"ids": ["g"]}), (finalize, {})]:
        form, reply = post(url, body, "*/*")
        assert form == "json"
        assert post(url, body, MSGPACK) == ("binary", reply)
        assert json.dumps(reply).count(base64.b64encode(FILES[0]).decode()) == 1
    assert (
        base64.b64decode(reply["trajectories"][0].pop("routed_experts")["data"])
        == served.rows[0].routed_experts.tobytes()
    )
    del reply["images"]
    assert post(f"{finalize}?bytes=false", {}, "*/*") == ("json", reply)


@pytest.mark.parametrize("sharded", [False, True])
def test_each_store_is_compact_and_serves_every_reader(deploy, sharded):
    served = deploy(128, sharded)
    served.client.acknowledge("g")
    served.close()
    stores, ledger = served.stores, served.stores[0] / "ledger.db"

    def size_of(store):
        for path in store.glob("*.db"):
            query(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        return sum(path.stat().st_size for path in store.iterdir())

    routes = sum(row.routed_experts.nbytes for row in served.rows)
    assert all(routes < size_of(store) < 1.2 * routes for store in stores)
    assert query(ledger, "SELECT total(length(bytes)) FROM blobs") == [((routes + sum(map(len, FILES))) * sharded,)]

    # With a shard, the first has only the runner's copy.
    for chosen in (stores[:1], stores):
        episodes = [json.loads(line) for line in command("export", chosen, "--format=jsonl").splitlines()]
        exported = [base64.b64decode(each["trajectories"][0]["routed_experts"]["data"]) for each in episodes]
        assert exported == [row.routed_experts.tobytes() for row in served.rows]
        assert all(
            sorted(base64.b64decode(file["data"]) for file in each["images"].values()) == sorted(FILES)
            for each in episodes
        )
    command("audit", stores)

    command("prune", stores, "--older-than=0s", "--delete")
    assert query(ledger, "SELECT count(*) FROM blobs") == [(0,)]
    assert all(size_of(store) < 0.1 * routes for store in stores)
