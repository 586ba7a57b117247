"""Scores exported rows as a trainer would: one float32 pass over each, with no cache and nothing of Rollcage's.

The request comes as JSON on standard input. Each pass gives every response token's logprob, and whether the routers,
left alone, would have chosen the row's experts for it in every layer.
"""

import base64
import json
import sys

import numpy
import torch
from transformers import AutoModelForCausalLM


def routes_of(row):
    packed = row["routed_experts"]
    routes = numpy.frombuffer(base64.b64decode(packed["data"]), packed["dtype"]).reshape(packed["shape"])
    return torch.tensor(routes.astype("int64"))


@torch.no_grad()
def score(model, row, replay, shift):
    ids = torch.tensor(row["prompt_ids"] + row["response_ids"])
    routes = routes_of(row).roll(shift, 0)
    agrees = []

    def route(experts):
        def hook(_, __, output):
            logits, _, own = output
            agrees.append((own.sort().values == experts.sort().values).all(-1))
            return (logits, logits.gather(1, experts).softmax(-1), experts) if replay else None

        return hook

    routers = [layer.block_sparse_moe.router for layer in model.model.layers]
    hooks = [each.register_forward_hook(route(own)) for each, own in zip(routers, routes.unbind(1))]
    length = len(row["response_ids"])
    logits = model(ids[None, :-1], use_cache=False, logits_to_keep=length).logits[0] / row["sampling"]["temperature"]
    for hook in hooks:
        hook.remove()
    logprobs = logits.log_softmax(-1).gather(1, ids[-length:, None])[:, 0]
    return {"logprobs": logprobs.tolist(), "agrees": torch.stack(agrees).all(0)[-length:].tolist()}


def main(folder, rows, passes):
    """A pass's `weights` hold for the later ones too."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    scores = {}
    for name, options in passes.items():
        if "weights" in options:
            assert not model.load_state_dict(torch.load(options["weights"]), strict=False).unexpected_keys
        scores[name] = [score(model, row, options["replay"], options.get("shift", 0)) for row in rows]
    return scores


print(json.dumps(main(**json.load(sys.stdin))))
