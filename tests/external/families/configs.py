"""Each architecture's `config.json` as transformers saves it, and what its own classes say that it means."""

import json
import re

from transformers import CONFIG_MAPPING

TOP_K = re.compile(r"(num_)?experts_per_tok(en)?|top_k_experts|moe_(top_?)?k")
COUNT = re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts")


def describe(config):
    text = config.get_text_config(decoder=True)
    fields = text.to_dict()
    fields |= fields.get("ffn_config", {})
    top_k, count = ([each for name, each in fields.items() if kind.fullmatch(name) and each] for kind in (TOP_K, COUNT))
    # Some classes leave a size to the checkpoint, and an encoder-decoder is no chat model.
    is_routed = top_k and count and not config.is_encoder_decoder
    experts = is_routed and {
        # LongCat's class counts the two attention blocks of a layer, which has one router.
        "layers": fields.get("num_layers") or text.num_hidden_layers,
        "topK": top_k[0],
        "count": count[0] + fields.get("zero_expert_num", 0),
    }
    return {"saved": json.loads(config.to_json_string(use_diff=False)), "experts": experts or None}


described = {}
for name, config_class in CONFIG_MAPPING.items():
    try:
        config = config_class()
        config.get_text_config(decoder=True)
    except Exception:
        # It has no defaults, or needs PyTorch.
        continue
    described[name] = describe(config)
print(json.dumps(described))
