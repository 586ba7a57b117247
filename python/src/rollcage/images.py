"""Turns an image file into the pixels that an engine saw. It needs Pillow."""

import contextlib
import io
from typing import TYPE_CHECKING, Literal

from .errors import RollcageError

if TYPE_CHECKING:
    from PIL.Image import Image

Decoder = Literal["vllm", "sglang"]
# The gateway takes no others, and some of Pillow's readers start other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


class UnreadableImage(RollcageError):
    """The file is at fault. From an `EngineServer`'s `generate`, it refuses the agent's call with a 400."""


def decode_image(data: bytes, engine: Decoder = "vllm") -> "Image":
    """The first frame, in RGB, and upright by its EXIF orientation.

    The engines differ on what is transparent: vLLM lays it on white, and SGLang shows the colour under it.
    """
    from PIL import Image, ImageOps

    if engine not in ("vllm", "sglang"):
        raise ValueError(f"engine must be 'vllm' or 'sglang', not {engine!r}")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if engine == "vllm":
            # It reads EXIF first, and passes over any error in that. So it takes a damaged PNG as far as that decodes.
            with contextlib.suppress(Exception):
                image = ImageOps.exif_transpose(image)
        image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"the image cannot be decoded: {error}") from error
    # Both engines take an image with broken EXIF data as it is stored.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if engine == "sglang" or not image.has_transparency_data:
        return image.convert("RGB")
    layer, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    page.paste(layer, mask=layer)
    return page
