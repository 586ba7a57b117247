"""What NeMo-RL does on either side of Gym: its vLLM chat route, and its reading of a /run reply."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from planned import true_routes
from support import END, START, Policy


def message_log(result):
    """Gives the prompt, and the ids, mask and logprobs after it. Like NeMo-RL, it insists on one growing sequence."""
    calls = [item for item in result["response"]["output"] if item.get("generation_token_ids")]
    ids, mask, logprobs = [], [], []
    for call in calls:
        assert call["prompt_token_ids"][: len(ids)] == ids, "the calls are not contiguous"
        added = len(call["prompt_token_ids"]) - len(ids)
        ids = call["prompt_token_ids"] + call["generation_token_ids"]
        mask += [0] * added + [1] * len(call["generation_token_ids"])
        logprobs += [0] * added + call["generation_log_probs"]
    start = len(calls[0]["prompt_token_ids"])
    return ids[:start], ids[start:], mask[start:], logprobs[start:]


def replayed_routes(result):
    """Each call gives those of its new tokens, and of the last token of the call before it."""
    routes = []
    for call in (item for item in result["response"]["output"] if item.get("generation_token_ids")):
        _, dtype, shape, data = call["routed_experts"].split(":")
        given = np.frombuffer(base64.b64decode(data), dtype).reshape(*map(int, shape.split("x"))).tolist()
        length = len(call["prompt_token_ids"] + call["generation_token_ids"])
        assert len(given) >= length
        routes = routes[:-1] + given[len(routes[:-1]) : length]
    return routes


class ChatRoute(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        # NeMo-RL asserts that sampling is the trainer's own.
        if self.path != "/v1/chat/completions" or (body["temperature"], body["top_p"], body["top_k"]) != (1, 1, -1):
            self.send_error(500)
            return
        rendered = [i for m in body["messages"] for i in (START, *f"{m['role']}\n{m['content']}".encode(), END, 10)]
        opening = body.get("chat_template_kwargs", {}).get("opening", "")
        rendered += [START, *(self.server.generation_prompt + opening).encode()]
        prefix = body["required_prefix_token_ids"]
        last_end = max(at for at, token in enumerate(rendered) if token == END)
        prompt = (prefix[:-1] if prefix[-1] == END else prefix) + rendered[last_end:]
        ids, logprobs = self.server.policy.sample(prompt, body["max_tokens"])
        message = {"prompt_token_ids": prompt, "generation_token_ids": ids, "generation_log_probs": logprobs}
        if self.server.gives_routes:
            routes = np.concatenate([true_routes(prompt + ids, 0), [[[0, 1], [0, 1]]]]).astype(np.int16)
            message["routed_experts"] = f"nrlre1:int16:{len(routes)}x2x2:{base64.b64encode(routes.tobytes()).decode()}"
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    def log_message(self, *_):
        pass


class PolicyServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatRoute)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.generation_prompt = "assistant\n"
        self.policy = Policy()
        self.requests = []
        self.gives_routes = False
        threading.Thread(target=self.serve_forever).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
