"""The routes of the Tinker service that the SDK calls in a training loop, with the scripted policy as the model."""

import asyncio
import itertools
import threading
from dataclasses import dataclass

import numpy as np
from aiohttp import web
from support import Policy, true_logprob
from tinker.proto import tinker_public_pb2 as proto

DTYPES = {proto.DTYPE_FLOAT32: np.float32, proto.DTYPE_INT64: np.int64}


@dataclass
class Batch:
    """A forward_backward call, as it was on the wire."""

    loss_fn: str
    weights: int
    data: list[dict]


def _decode(datum):
    ids = [i for chunk in datum.model_input for i in np.frombuffer(chunk.encoded_text.tokens, np.int32).tolist()]
    tensors = {name: np.frombuffer(t.dense, DTYPES[t.dtype]).tolist() for name, t in datum.loss_fn_inputs.items()}
    return {"input": ids, **tensors}


class TinkerDouble:
    """Its weights are the count of optimizer steps. Each step lowers every logprob by 1, so a token shows its sampler.

    While `open` is clear, samples wait. `fault` is "error", "no_logprobs" or "no_stop_id".
    """

    def __init__(self):
        self.weights = 0
        self.samples = []
        self.batches = []
        self.unknown_routes = []
        self.fault = None
        self.open = threading.Event()
        self.open.set()
        self.sampling = threading.Event()
        self._policy = Policy()
        self._snapshots = []
        self._results = {}
        self._ids = itertools.count()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application()
        app.router.add_post("/api/v1/{route:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.open.set()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        match request.match_info["route"].split("/"):
            case ["client", _] | ["session_heartbeat"] | ["cancel_future"] | ["sessions", _, "finish"]:
                return web.json_response({})
            case ["create_session"]:
                return web.json_response({"session_id": "session"})
            case ["create_model"]:
                return self._promise({"model_id": "model"})
            case ["get_info"]:
                return web.json_response({"model_id": "model", "model_data": {"model_name": "tiny"}})
            case ["save_weights_for_sampler"]:
                self._snapshots.append(self.weights)
                return self._promise({"sampling_session_id": str(len(self._snapshots) - 1)})
            case ["save_weights"]:
                return self._promise({"path": f"tinker://model/weights/{(await request.json())['path']}"})
            case ["asample"]:
                return self._promise(self._sample(await request.json()), sample_sequence_ids=["sequence"])
            case ["forward_backward"]:
                return self._promise(self._forward_backward(await request.read()))
            case ["optim_step"]:
                self.weights += 1
                return self._promise({})
            case ["retrieve_future"]:
                return await self._retrieve((await request.json())["request_id"])
        self.unknown_routes.append(request.path)
        raise web.HTTPNotFound()

    def _promise(self, result, **fields):
        request_id = str(next(self._ids))
        self._results[request_id] = result
        return web.json_response({"request_id": request_id, **fields})

    async def _retrieve(self, request_id):
        result = self._results[request_id]
        if isinstance(result, dict):
            return web.json_response(result)
        while isinstance(result, proto.SampleResponse) and not self.open.is_set():
            await asyncio.sleep(0.01)
        return web.Response(body=result.SerializeToString(), content_type="application/x-protobuf")

    def _sample(self, body):
        self.samples.append(body)
        self.sampling.set()
        if self.fault == "error":
            return {"error": "the sampler is broken", "category": "user"}
        params = body["sampling_params"]
        prompt = [i for chunk in body["prompt"]["chunks"] for i in chunk["tokens"]]
        ids, logprobs = self._policy.sample(prompt, params["max_tokens"])
        reason = proto.STOP_REASON_STOP if ids[-1] in params["stop"] else proto.STOP_REASON_LENGTH
        if self.fault == "no_stop_id":
            ids, logprobs = ids[:-1], logprobs[:-1]
        sequence = proto.SampledSequence(stop_reason=reason, tokens=np.array(ids, np.int32).tobytes())
        if self.fault != "no_logprobs":
            weights = self._snapshots[int(body["sampling_session_id"])]
            sequence.logprobs = np.array([value - weights for value in logprobs], np.float32).tobytes()
        return proto.SampleResponse(sequences=[sequence])

    def _forward_backward(self, body):
        request = proto.ForwardBackwardRequest.FromString(body)
        self.batches.append(Batch(request.loss_fn, self.weights, [_decode(datum) for datum in request.data]))
        lines = [
            [
                true_logprob(datum["input"][: at + 1], target) - self.weights
                for at, target in enumerate(datum["target_tokens"])
            ]
            for datum in self.batches[-1].data
        ]
        logprobs = proto.BatchedTensor(
            data=np.concatenate(lines, dtype=np.float32).tobytes(),
            offsets=np.cumsum([0, *(4 * len(line) for line in lines)], dtype=np.int64).tobytes(),
            dtype=proto.DTYPE_FLOAT32,
        )
        record = proto.ArrayRecord(num_datums=len(lines), fields={"logprobs": logprobs})
        return proto.ForwardBackwardOutput(loss_fn_outputs=[record])
