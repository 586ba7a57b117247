"""A row's images, as the model's own processor prepares them for the trainer."""

from typing import Any

from ..errors import RollcageError
from ..images import decode_image
from ..types import Row
from .frameworks import their

# These follow the text, and the row has its own ids.
_OF_THE_TEXT = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


def train_inputs(args: Any, processor: Any, row: Row) -> dict[str, Any]:
    token = getattr(processor, "image_token", None)
    if token is None:
        raise RollcageError("an episode has images, and --hf-checkpoint has no processor with an image_token")
    pictures = [decode_image(image.data, "sglang") for image in row.images]
    options = their(args, "utils.processing_utils").build_processor_kwargs({"images": pictures})
    output = processor(text=str(token) * len(pictures), **options)
    token_id = processor.tokenizer.convert_tokens_to_ids(str(token))
    wanted = list(output["input_ids"][0]).count(token_id)
    if (held := (row.prompt_ids + row.response_ids).count(token_id)) != wanted:
        raise RollcageError(
            f"the episode {row.episode_id} has {held} image tokens, and the trainer's processor makes {wanted} of its "
            "images: give SGLang and the processor the same limits on pixels"
        )
    return {key: value for key, value in output.items() if key not in _OF_THE_TEXT}
