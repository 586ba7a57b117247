"""A model's config.json, wherever the trainer's `transformers` found it."""

from typing import Any


def model_config(model: str) -> dict[str, Any]:
    """With a vision model's `text_config` at the top. Empty if it is not on this machine."""
    from transformers import PretrainedConfig

    try:
        config, _ = PretrainedConfig.get_config_dict(model, local_files_only=True)
    except (OSError, ValueError):
        return {}
    return {**config, **(config.get("text_config") or {})}
