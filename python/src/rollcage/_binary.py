"""Fields that hold bytes. A reply has them as base64 in JSON, and as they are in MessagePack."""

import base64
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, GetPydanticSchema, PlainSerializer
from pydantic_core import core_schema

_DTYPES = {"uint8": "u1", "uint16": "<u2"}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def file_bytes(data: Any) -> Any:
    if isinstance(data, str):
        return base64.b64decode(data)
    return bytes(data) if isinstance(data, memoryview) else data


def _array(routes: Any) -> NDArray[Any]:
    if isinstance(routes, np.ndarray):
        return routes
    try:
        data = routes["data"]
        raw = base64.b64decode(data) if isinstance(data, str) else data
        array = np.frombuffer(raw, _DTYPES[routes["dtype"]]).reshape(routes["shape"])
    except (KeyError, TypeError) as error:
        raise ValueError("needs a dtype of uint8 or uint16, a shape and data") from error
    # Only where it is not so already. torch.from_numpy asks for both.
    return np.require(array, requirements=["ALIGNED", "WRITEABLE"])


def _as_json(routes: NDArray[Any]) -> dict[str, Any]:
    return {"dtype": routes.dtype.name, "shape": routes.shape, "data": _base64(routes.tobytes())}


_ROUTES_SCHEMA = core_schema.no_info_plain_validator_function(
    _array, serialization=core_schema.plain_serializer_function_ser_schema(_as_json, when_used="json")
)

Routes = Annotated[NDArray[Any], GetPydanticSchema(lambda _type, _handler: _ROUTES_SCHEMA)]
FileBytes = Annotated[bytes, BeforeValidator(file_bytes), PlainSerializer(_base64, when_used="json")]
