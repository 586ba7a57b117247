"""An SGLang server over a scripted policy, which slime and Miles can abort, update and put to sleep."""

import asyncio
import base64
import json

import numpy as np
from aiohttp import web
from support import CONTEXT, text_of

from rollcage import _loop
from rollcage.images import decode_image

LAYERS, TOP_K, EXPERTS = 3, 2, 8


def true_routes(ids):
    """For each id but the last. They depend on the id and its place, so that a shift shows."""
    firsts = (np.array(ids[:-1]) + 3 * np.arange(len(ids) - 1))[:, None, None] + np.arange(LAYERS)[:, None]
    return ((firsts + np.arange(TOP_K)) % EXPERTS).astype(np.int32)


class Worker:
    """A prompt with the text `holds` gets two tokens, and no more until it is aborted. Others wait for one such."""

    def __init__(self, policy, seeing=None):
        self.policy, self.seeing = policy, seeing
        self.version, self.name, self.adapter = "1", "served", None
        self.asleep, self.asked_asleep = False, []
        self.holds, self._has_held = None, asyncio.Event()
        self.calls, self.running = [], {}
        _loop.run(self._start())

    async def _start(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{route:.*}", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def close(self):
        if self._runner.addresses:
            _loop.run(self._runner.cleanup())

    async def _answer(self, request):
        body = await request.json() if request.can_read_body else {}
        if self.asleep and request.path == "/generate":
            self.asked_asleep.append(body)
        if request.path == "/generate":
            return await self._generate(request, body)
        if request.path == "/abort_request":
            for aborted, rid in self.running.items():
                if body.get("abort_all") or rid == body["rid"]:
                    aborted.set()
        models = [{"id": self.name, "max_model_len": CONTEXT + 6}]
        adapters = [{**models[0], "id": self.adapter, "parent": "served"}] if self.adapter else []
        replies = {
            "/health": {},
            "/abort_request": {},
            "/server_info": {"served_model_name": "served", "model_path": "served"},
            "/model_info": {"model_path": "served", "weight_version": self.version},
            "/v1/models": {"data": models + adapters},
            "/v1/loads": {"loads": [{"num_running_reqs": len(self.running)}]},
        }
        return web.json_response(replies[request.path]) if request.path in replies else web.Response(status=404)

    def _sample(self, body):
        prompt, limit = body["input_ids"], body["sampling_params"]["max_new_tokens"]
        if not self.seeing:
            return prompt, *self.policy.sample(prompt, limit)
        files = [base64.b64decode(url.partition(",")[2]) for url in body.get("image_data", [])]
        images = [decode_image(file, "sglang") for file in files]
        return self.seeing.sample(self.policy, prompt, images, limit, body["sampling_params"]["temperature"])

    async def _generate(self, request, body):
        self.calls.append(body)
        try:
            prompt, ids, logprobs = self._sample(body)
        except RuntimeError as error:
            return web.Response(status=400, text=str(error))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(count, finish):
            meta = {
                "prompt_tokens": len(prompt),
                "completion_tokens": count,
                "output_token_logprobs": [[*each, None] for each in zip(logprobs[:count], ids, strict=False)],
                "finish_reason": finish and {"type": finish},
                "weight_version": self.version,
            }
            if finish and body.get("return_routed_experts"):
                routes = true_routes(prompt + ids[:count])[body.get("routed_experts_start_len", 0) :]
                meta["routed_experts"] = base64.b64encode(routes.tobytes()).decode()
            echo = {"prompt_token_ids": prompt} if body.get("return_prompt_token_ids") else {}
            await response.write(f"data: {json.dumps({**echo, 'meta_info': meta})}\n\n".encode())

        aborted = asyncio.Event()
        self.running[aborted] = body.get("rid")
        try:
            if self.holds and self.holds in text_of(prompt):
                await send(2, None)
                self._has_held.set()
                await aborted.wait()
                await send(2, "abort")
            else:
                if self.holds:
                    await self._has_held.wait()
                await send(len(ids), "stop" if ids[-1] in body["sampling_params"]["stop_token_ids"] else "length")
            await response.write(b"data: [DONE]\n\n")
        finally:
            del self.running[aborted]
        return response
