"""The decoding loop of an engine that is a `transformers` model behind the shim."""

import torch


@torch.no_grad()
def sample(model, request, unread, cache, after_token=lambda ids: None, **first_inputs):
    """Reads the prompt's `unread` ids into `cache`, and samples until the reply ends or is interrupted.

    Gives ids and their logprobs at the request's temperature. The model has then read all but the last id.
    """
    assert request.temperature > 0 and request.top_p == 1 and request.top_k <= 0
    generator = torch.Generator().manual_seed(request.seed)
    ids, logprobs = [], []
    while True:
        output = model(torch.tensor([unread]), past_key_values=cache, use_cache=True, logits_to_keep=1, **first_inputs)
        scores = (output.logits[0, -1].float() / request.temperature).log_softmax(-1)
        ids.append(torch.multinomial(scores.exp(), 1, generator=generator).item())
        logprobs.append(scores[ids[-1]].item())
        if ids[-1] in request.stop_ids or len(ids) == request.max_tokens:
            return ids, logprobs
        after_token(ids)
        if request.interrupted:
            return ids, logprobs
        unread, first_inputs = ids[-1:], {}
