"""Holds exchanges to vLLM's and SGLang's own classes. Reads them as JSON, and prints what is wrong with each."""

import ast
import base64
import importlib.util
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel
from vllm.entrypoints.openai.completion import protocol as completions
from vllm.entrypoints.scale_out.token_in_token_out import protocol as generate
from vllm.utils.serial_utils import numpy2base64

SGLANG = Path(sys.prefix, "sglang", "sglang")

# Importing the package would load its kernels, which need a GPU. This module is its contract, and stands alone.
spec = importlib.util.spec_from_file_location("sglang_api", SGLANG / "api/v1/api_types.py")
assert spec and spec.loader
sglang = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sglang)


def source_of(path: str) -> Iterator[ast.AST]:
    return ast.walk(ast.parse((SGLANG / path).read_text()))


# Its Python server has more fields than the contract, which it shares with a server in Rust.
PYTHON_SERVER_FIELDS = {
    "GenerateRequest": {
        field.target.id
        for node in source_of("srt/managers/io_struct.py")
        if isinstance(node, ast.ClassDef) and node.name == "GenerateReqInput"
        for field in node.body
        if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
    },
    "GenerateMetaInfo": {
        node.value for node in source_of("srt/managers/tokenizer_manager.py") if isinstance(node, ast.Constant)
    }
    & {"routed_experts", "num_retractions"},
}


def unknown(sent: Any, parsed: Any, path: str = "") -> Iterator[str]:
    """The keys that parsing passed over in silence."""
    if isinstance(sent, list) and isinstance(parsed, list):
        for each, its in zip(sent, parsed, strict=True):
            yield from unknown(each, its, path)
    if not isinstance(sent, dict) or isinstance(parsed, dict):
        return
    if isinstance(parsed, BaseModel):
        known = set(type(parsed).model_fields)
    else:
        known = set(getattr(parsed, "__struct_fields__", None) or parsed.__dataclass_fields__)
    # The tag of a union.
    known |= {"type"} if type(parsed).__name__.startswith("Finish") else set()
    known |= PYTHON_SERVER_FIELDS.get(type(parsed).__name__, set()) if isinstance(parsed, msgspec.Struct) else set()
    for key, value in sent.items():
        if key not in known:
            yield f"unknown field {path}{key}"
        elif hasattr(parsed, key):
            yield from unknown(value, getattr(parsed, key), f"{path}{key}.")


def parser(kind: str, part: str, is_stream: bool) -> Any:
    if kind == "sglang":
        classes = {"request": sglang.GenerateRequest, "event": sglang.GenerateResponse, "abort": sglang.AbortRequest}
        return classes[part].from_json_value
    if part == "abort":
        return generate.AbortRequestsRequest.model_validate
    if kind == "vllm-generate":
        return (generate.GenerateRequest if part == "request" else generate.GenerateTokensStreamResponse).model_validate
    event = completions.CompletionStreamResponse if is_stream else completions.CompletionResponse
    return (completions.CompletionRequest if part == "request" else event).model_validate


def problems(kind: str, part: str, value: Any, is_stream: bool = True) -> list[str]:
    try:
        found = list(unknown(value, parser(kind, part, is_stream)(json.loads(json.dumps(value)))))
    except Exception as error:
        return [str(error)]
    for choice in value.get("choices", []):
        if (routes := choice.get("routed_experts")) and routes != numpy2base64(
            np.load(io.BytesIO(base64.b64decode(routes)))
        ):
            found.append("routed_experts are not as vLLM writes them")
    return found


Path(sys.argv[1]).write_text(json.dumps([problems(**each) for each in json.load(sys.stdin)]))
