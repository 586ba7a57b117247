"""Images for verl's rollout servers, which expand each placeholder and do not say to what."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache  # type: ignore[import-not-found]
from verl.utils.tokenizer import build_multimodal_processor_inputs, get_processor_token_id, hf_processor

from ..errors import RollcageError
from ..images import Decoder, UnreadableImage, decode_image

CACHED_IDS = 8 * 2**20


@dataclass(frozen=True)
class ImageSettings:
    model: str
    trust_remote_code: bool
    processor_args: dict[str, Any]
    decoder: Decoder


class Vision:
    """Expands with the processor that verl gives both its servers and its trainer. It is for one thread."""

    def __init__(self, processor: Any, settings: ImageSettings) -> None:
        self._processor, self.settings = processor, settings
        self._placeholder = get_processor_token_id(processor, "image")
        self._runs = LRUCache(CACHED_IDS, getsizeof=len)

    @classmethod
    def load(cls, settings: ImageSettings) -> "Vision | None":
        """None for a text model, and for a vision model whose processor verl does not know."""
        processor = hf_processor(settings.model, trust_remote_code=settings.trust_remote_code)
        return None if get_processor_token_id(processor, "image") is None else cls(processor, settings)

    def prepare(self, prompt_ids: Sequence[int], files: Sequence[bytes]) -> tuple[list[Any], list[int]]:
        """Gives the decoded images, and the prompt with them expanded."""
        if (count := prompt_ids.count(self._placeholder)) != len(files):
            raise RollcageError(f"the prompt has {count} of the processor's placeholders, for {len(files)} images")
        images = [decode_image(file, self.settings.decoder) for file in files]
        runs = map(self._run_of, files, images)
        return images, [
            each for token in prompt_ids for each in (next(runs) if token == self._placeholder else [token])
        ]

    def _run_of(self, file: bytes, image: Any) -> list[int]:
        digest = hashlib.sha256(file).digest()
        if digest not in self._runs:
            try:
                inputs = build_multimodal_processor_inputs(
                    self._processor,
                    text=[self._processor.tokenizer.convert_ids_to_tokens(self._placeholder)],
                    images=[image],
                    mm_processor_kwargs={**self.settings.processor_args, "add_special_tokens": False},
                )
            except ValueError as error:
                raise UnreadableImage(f"the model's processor refuses the image: {error}") from error
            self._runs[digest] = inputs["input_ids"][0].tolist()
        return list(self._runs[digest])
