"""Default settings for the local models that need their own."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class ModelDefaults:
    """The settings that apply to a local model unless its options override them."""

    chat_template: Path | None = None  # None selects the template in the GGUF file
    temperature: float | None = None  # None selects llama.cpp's default


# Models this small lose coherence at llama.cpp's default temperature of 0.8.
SMOLLM2_DEFAULTS = ModelDefaults(chat_template=Path(__file__).with_name("smollm2.jinja"), temperature=0.3)

_SMOLLM2_NAME = re.compile(r"smollm2-[\d.]+[mb]-instruct", re.IGNORECASE)


def get_model_defaults(model: str) -> ModelDefaults:
    """Return the defaults for `model`, the part of a model name after `local:`, which is empty for the starter."""
    return SMOLLM2_DEFAULTS if not model or _SMOLLM2_NAME.search(Path(model).name) else ModelDefaults()
