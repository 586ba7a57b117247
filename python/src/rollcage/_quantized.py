"""Whether an engine rounds more than half precision does, which the check of logprobs must allow."""

from collections.abc import Mapping
from typing import Any

from ._model_config import model_config


def serves_quantized(model: str, engine_args: Mapping[str, Any]) -> bool:
    """vLLM and SGLang name these alike, and both follow a checkpoint's own quantization with no flag."""
    return bool(
        engine_args.get("quantization")
        or engine_args.get("kv_cache_dtype") not in (None, "auto", "bf16", "bfloat16", "float16")
        or model_config(model).get("quantization_config")
    )
