"""Decide from a repository's metadata whether `convert.py` converts its model correctly."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Q8_0_BLOCK_SIZE = 32
QUANTIZED_DIMENSIONS = ("hidden_size", "intermediate_size")
REQUIRED_CONFIG_KEYS = (
    *QUANTIZED_DIMENSIONS,
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
    "num_key_value_heads",
    "rms_norm_eps",
    "rope_theta",
    "vocab_size",
)
# Features that the converter does not write to the GGUF file.
UNSUPPORTED_CONFIG_KEYS = ("attention_bias", "mlp_bias", "quantization_config", "rope_interleaved", "rope_scaling")
# What llama.cpp's `smollm` pre-tokenizer implements.
PRE_TOKENIZER_STEPS = [
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
]


def find_incompatibility(source_directory: Path) -> str | None:
    """Return the first reason why the model that `source_directory` describes cannot be converted, or None."""
    try:
        config = json.loads((source_directory / "config.json").read_bytes())
        tokenizer = json.loads((source_directory / "tokenizer.json").read_bytes())
        return next(_check_config(config), None) or next(_check_tokenizer(tokenizer, config["vocab_size"]), None)
    except ValueError, LookupError, TypeError, AttributeError:
        return "config.json or tokenizer.json is malformed"


def _check_config(config: dict[str, Any]) -> Iterator[str]:
    for key, expected in {"architectures": ["LlamaForCausalLM"], "hidden_act": "silu"}.items():
        if config.get(key) != expected:
            yield f"config.json has {key}={config.get(key)!r}, expected {expected!r}"
    yield from (f"config.json sets {key}" for key in UNSUPPORTED_CONFIG_KEYS if config.get(key))
    yield from (f"config.json has no {key}" for key in REQUIRED_CONFIG_KEYS if not config.get(key))
    for key in QUANTIZED_DIMENSIONS:
        if config[key] % Q8_0_BLOCK_SIZE:
            yield f"{key}={config[key]} is not a multiple of {Q8_0_BLOCK_SIZE}"
    if config.get("head_dim") not in (None, config["hidden_size"] // config["num_attention_heads"]):
        yield f"head_dim={config['head_dim']} is not hidden_size / num_attention_heads"


def _check_tokenizer(tokenizer: dict[str, Any], vocab_size: int) -> Iterator[str]:
    if tokenizer["model"]["type"] != "BPE" or tokenizer.get("normalizer") or not _has_smollm_pre_tokenizer(tokenizer):
        yield "its tokenizer is not SmolLM2's byte-level BPE"
    token_ids = tokenizer["model"]["vocab"]
    if len(token_ids) != vocab_size:
        yield f"its tokenizer has {len(token_ids)} tokens, but vocab_size={vocab_size}"
    for token in tokenizer["added_tokens"]:
        if not token["special"] or token["content"] not in token_ids:
            yield f"its tokenizer adds the token {token['content']!r}"


def _has_smollm_pre_tokenizer(tokenizer: dict[str, Any]) -> bool:
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    return len(steps) == len(PRE_TOKENIZER_STEPS) and all(
        expected.items() <= step.items() for expected, step in zip(PRE_TOKENIZER_STEPS, steps, strict=True)
    )
