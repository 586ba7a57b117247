"""A trainer with Granite behind the shim. It plays one group, and pauses once in the middle of a second turn.

The request comes as JSON on standard input. With `update`, the pause holds an optimizer step, whose weights go there.
"""

import json
import sys
import threading
import time
from dataclasses import dataclass, field

import torch
from rollcage import EngineServer, Generation, LocalServer
from sampling import sample
from support import node_agent
from transformers import AutoModelForCausalLM, DynamicCache

CONTEXT = 1024
PAUSE_AFTER_TOKENS = 4
AGENT = node_agent(r"""const reply = await say(main, `${task} Reply with only one shell command.`);
const command = reply.match(/```\w*\n(.*)/)?.[1] ?? reply.split("\n")[0].replaceAll("`", "");
const status = execSync('sh -c "$COMMAND" >/dev/null 2>&1; echo $?', { env: { ...process.env, COMMAND: command } });
await say(main, `It exited with ${String(status).trim()}. Explain what it did, in two sentences.`);
await say(main, "Name another way to do that.");
""")
TASK = {
    "id": "write-word",
    "prompt": "Write the word hello to the file greeting.txt.",
    "grader": {"kind": "command", "command": 'test "$(cat greeting.txt)" = hello'},
}


@dataclass
class Prefix:
    """What the model has read of one session, under one salt."""

    ids: list = field(default_factory=list)
    cache: DynamicCache = field(default_factory=DynamicCache)
    routes: list = field(default_factory=list)


class Engine:
    def __init__(self, model):
        self.model = model
        self.lock = threading.Lock()
        self.prefixes = {}
        self.calls = []
        self.paused = None
        self.is_mid_reply = threading.Event()
        self.chosen = []
        for layer in model.model.layers:
            layer.block_sparse_moe.router.register_forward_hook(lambda _, __, output: self.chosen.append(output[2]))

    def generate(self, request):
        with self.lock:
            if request.interrupted:
                return Generation([], [], aborted=True)
            key, prompt = (request.session_id, request.cache_salt), request.prompt_ids
            prefix = self.prefixes.get(key)
            if not prefix or prefix.ids != prompt[:-1][: len(prefix.ids)]:
                prefix = self.prefixes[key] = Prefix()
            self.chosen.clear()
            unread = prompt[len(prefix.ids) :]
            ids, logprobs = sample(self.model, request, unread, prefix.cache, lambda ids: self.hold(request, ids))
            layers = len(self.model.model.layers)
            prefix.routes += [
                torch.stack(self.chosen[at : at + layers], 1) for at in range(0, len(self.chosen), layers)
            ]
            prefix.ids = prompt + ids[:-1]
            routes = torch.cat(prefix.routes)[request.routes_from :]
            self.calls.append({"session": request.session_id, "from": request.routes_from, "to": len(prefix.ids)})
            return Generation(ids, logprobs, aborted=request.interrupted, routed_experts=routes.numpy())

    def hold(self, request, ids):
        """Waits for the pause, so that where it lands does not depend on the machine's speed."""
        if not self.paused and request.routes_from > 0 and len(ids) == PAUSE_AFTER_TOKENS:
            self.paused = {"session": request.session_id, "ids": request.prompt_ids + ids}
            self.is_mid_reply.set()
            deadline = time.monotonic() + 120
            while not request.interrupted:
                assert time.monotonic() < deadline, "the pause did not reach the engine"
                time.sleep(0.01)


def step(model, ids, path):
    """One Adam step on these ids, for attention and the routers. The experts' gradients would double the memory."""
    model.requires_grad_(False)
    trained = {name: each for name, each in model.named_parameters() if "self_attn" in name or "router" in name}
    optimizer = torch.optim.Adam([each.requires_grad_() for each in trained.values()], lr=1e-5)
    model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.backward()
    optimizer.step()
    torch.save({name: each.detach() for name, each in trained.items()}, path)


def play(folder, store, dtype, episodes, update=None):
    engine = Engine(AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)))
    card = {"context_length": CONTEXT, "logprobs_mode": "tempered_logprobs", "salts_cache": True, "gives_routes": True}
    settings = {"model": folder, "store": store, "agent_command": AGENT, "routed_experts": True, "retries": 0}
    with (
        EngineServer(engine.generate, **card) as shim,
        LocalServer(engine=shim, engine_timeout=900, concurrency=episodes, **settings) as server,
    ):
        client = server.client()
        client.resume(1)
        group = client.submit(TASK, n=episodes, sampling={"temperature": 0.9, "max_tokens": 24})
        assert engine.is_mid_reply.wait(900), "no second turn began"
        with client.updating(2 if update else 1):
            if update:
                step(engine.model, engine.paused["ids"], update)
        client.wait(group)
    return {"pause": engine.paused, "calls": engine.calls}


print(json.dumps(play(**json.load(sys.stdin))))
