"""What transformers says, for the tests to compare with. The request comes as JSON on standard input."""

import json
import shutil
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def logprobs(folder, rows):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    scored = []
    for row in rows:
        ids = torch.tensor(row["prompt_ids"] + row["response_ids"])
        temperature = 1 if row["logprobs_mode"] == "raw_logprobs" else row["sampling"]["temperature"] or 1
        with torch.no_grad():
            logits = model(ids[None]).logits[0, :-1] / temperature
        each = logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        scored.append(each[len(row["prompt_ids"]) - 1 :].tolist())
    return scored


def prompt(folder, messages):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def random_model(folder, kind, dtype, tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 32}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    # Each differs from its default, so that one left out would show.
    granite = {"attention_multiplier": 0.1, "embedding_multiplier": 3, "residual_multiplier": 0.5, "logits_scaling": 2}
    own = {"granite": granite, "granitemoe": {**granite, "num_local_experts": 4, "num_experts_per_tok": 3}}
    config = AutoConfig.for_model(kind, vocab_size=49152, initializer_range=0.15, **sizes, **heads, **own.get(kind, {}))
    model = AutoModelForCausalLM.from_config(config)
    # Norms start at 1 and biases at 0, which would hide a mistake in converting them.
    for weights in model.parameters():
        if weights.dim() == 1:
            weights.data += 0.2 * torch.randn_like(weights)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="10MB")
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(f"{tokenizer}/{name}", folder)


jobs = {job.__name__: job for job in [logprobs, prompt, random_model]}
print(json.dumps(jobs[sys.argv[1]](**json.load(sys.stdin))))
