"""Puts a task's images into it as data, since JSON holds no bytes and the server reads no file of a trainer's."""

import base64
import io
import os
import re
from pathlib import Path
from typing import Any

from .errors import RollcageError

_IMAGE_PARTS = ("image", "image_url", "input_image")
# verl gives the file's own bytes beside the decoded image, and those come first.
_SOURCE_KEYS = ("bytes", "base64", "data", "image_url", "image", "source", "url", "path")
# The server reads these, or refuses them by name.
_NOT_A_PATH = re.compile(r"data:|https?://|iVBORw0KGgo|/9j/|UklGR|R0lGOD")
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|webp|gif|bmp|tiff?)$", re.IGNORECASE)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def with_inline_images(task: dict[str, Any], column: Any = None) -> dict[str, Any]:
    """`column` is the row's image or images. They are left out if the trainer has already put them in the prompt."""
    found: list[str] = []

    def inline(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if isinstance(item.get("content"), list):
            return {**item, "content": [inline(part) for part in item["content"]]}
        if item.get("type") not in _IMAGE_PARTS:
            # Of a video or a sound, which JSON cannot hold, the type is enough for the server to refuse it.
            return item if "text" in item or "role" in item else {"type": item.get("type")}
        if not (url := _url_of(item)):
            return {"type": "image"}
        found.append(url)
        return {"type": "image_url", "image_url": {"url": url}}

    if isinstance(task.get("prompt"), list):
        task = {**task, "prompt": [inline(item) for item in task["prompt"]]}
    images = task.get("images") or (None if found or _is_other(column) else column)
    if not images:
        return task
    return {**task, "images": [_url_of(each) for each in (images if isinstance(images, list) else [images])]}


def _is_other(column: Any) -> bool:
    """A container's name, a number, or the NaN that pandas has for an empty cell."""
    if isinstance(column, str):
        return not (_NOT_A_PATH.match(column) or _IMAGE_NAME.search(column))
    return isinstance(column, int | float)


def _url_of(image: Any) -> str | None:
    if isinstance(image, dict):
        return next(filter(None, (_url_of(image.get(key)) for key in _SOURCE_KEYS)), None)
    if not image:
        return None
    if isinstance(image, str) and _NOT_A_PATH.match(image):
        return image
    return f"data:;base64,{base64.b64encode(_bytes_of(image)).decode()}"


def _bytes_of(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        try:
            return Path(os.fspath(image).removeprefix("file://")).read_bytes()
        except OSError as error:
            raise RollcageError(f"a row's image cannot be read: {error!s:.300}") from error
    if not hasattr(image, "save"):
        raise RollcageError(f"a row's image must be a PIL image, bytes or a path, not {type(image).__name__}")
    file = io.BytesIO()
    (image if image.mode in _PNG_MODES else image.convert("RGB")).save(file, "PNG", compress_level=1)
    return file.getvalue()
