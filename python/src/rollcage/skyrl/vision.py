"""Gives a row the `pixel_values` and `image_grid_thw` that SkyRL's trainer passes to the model."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoConfig, AutoProcessor

from ..errors import RollcageError
from ..images import decode_image
from ..types import RowImage


class Vision:
    def __init__(self, cfg: Any) -> None:
        from PIL import Image

        path = cfg.trainer.policy.model.path
        # SkyRL's engines and workers trust the model's code too.
        processor = AutoProcessor.from_pretrained(path, trust_remote_code=True)
        self._processor: Any = getattr(processor, "image_processor", None)
        if "image_grid_thw" not in getattr(self._processor, "model_input_names", ()):
            raise RollcageError(
                f"vision_language_generator needs a model with image_grid_thw, such as Qwen-VL, and {path} has none"
            )
        self._args = dict(cfg.generator.inference_engine.engine_init_kwargs.get("mm_processor_kwargs") or {})
        config = AutoConfig.from_pretrained(path, trust_remote_code=True)
        self._image_id = config.image_token_id
        self._blank = self._prepare([Image.new("RGB", (64, 64))])
        marks = [getattr(config, f"vision_{side}_token_id", None) for side in ("start", "end")]
        run = [self._image_id] * self._counts(self._blank)[0]
        self._blank_ids = [token for token in (marks[0], *run, marks[1]) if token is not None]

    def with_pixels(self, line: dict[str, Any], images: Sequence[RowImage]) -> dict[str, Any]:
        if not images:
            return self._with_blank(line)
        inputs = self._prepare([decode_image(image.data) for image in images])
        ids = line["prompt_token_ids"] + line["response_ids"]
        for image, count in zip(images, self._counts(inputs), strict=True):
            if (used := ids[image.start : image.end].count(self._image_id)) != count:
                raise RollcageError(
                    f"the engine made {used} tokens of an image of {image.width} by {image.height}, and the model's "
                    f"processor makes {count}: give the engine's settings in engine_init_kwargs.mm_processor_kwargs"
                )
        return {**line, **inputs}

    def _with_blank(self, line: dict[str, Any]) -> dict[str, Any]:
        """The model fails on a micro-batch with no image. One after the last token changes no trained logprob."""
        count = len(self._blank_ids)
        added = {"response_ids": self._blank_ids, "loss_masks": [0] * count, "rollout_logprobs": [0.0] * count}
        return {**line, **{key: line[key] + more for key, more in added.items()}, **self._blank}

    def _prepare(self, images: list[Any]) -> dict[str, Any]:
        inputs = self._processor(images=images, **self._args, return_tensors="pt")
        return {key: inputs[key] for key in ("pixel_values", "image_grid_thw")}

    def _counts(self, inputs: dict[str, Any]) -> list[int]:
        return list((inputs["image_grid_thw"].prod(1) // self._processor.merge_size**2).tolist())
