"""Convert a model with SmolLM2's architecture and tokenizer from safetensors to 8-bit GGUF.

Run as a script, with the source directory and the output path as arguments.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from tqdm import tqdm


def convert_model(source_directory: Path, output_path: Path) -> None:
    """Write the model in `source_directory` to `output_path`, holding one tensor in memory at a time."""
    config = json.loads((source_directory / "config.json").read_bytes())
    tensors = SafetensorsLocal(source_directory / "model.safetensors").tensors
    writer = gguf.GGUFWriter(output_path, "llama")
    _add_hyperparameters(writer, config)
    _add_vocabulary(writer, source_directory)
    _add_tensor_index(writer, tensors, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tqdm(tensors.items(), desc="Converting to GGUF", unit="tensor"):
        writer.write_tensor_data(_convert_tensor(name, tensor, config))
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_vocabulary(writer: gguf.GGUFWriter, source_directory: Path) -> None:
    tokenizer = json.loads((source_directory / "tokenizer.json").read_bytes())
    token_ids = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(source_directory, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_tensor_index(writer: gguf.GGUFWriter, tensors: dict[str, LocalTensor], config: dict[str, Any]) -> None:
    """Declare each tensor's name, shape and type, which precede all tensor data in a GGUF file."""
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        gguf_name = name_map.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            raise ValueError(f"The llama architecture has no tensor that corresponds to {name}.")
        output_type = _get_output_type(tensor)
        byte_count = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, output_type))
        writer.add_tensor_info(gguf_name, tensor.shape, np.dtype(np.float32), byte_count, raw_dtype=output_type)


def _get_output_type(tensor: LocalTensor) -> GGMLQuantizationType:
    """Return Q8_0 for a matrix and F32 for a normalization vector, which llama.cpp does not accept quantized."""
    return GGMLQuantizationType.F32 if len(tensor.shape) == 1 else GGMLQuantizationType.Q8_0


def _convert_tensor(name: str, tensor: LocalTensor, config: dict[str, Any]) -> NDArray[Any]:
    rows = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    if head_count := head_counts.get(name.split(".")[-2]):
        rows = _interleave_rows(rows, head_count)
    return gguf.quantize(gguf.dequantize(rows, GGMLQuantizationType[tensor.dtype]), _get_output_type(tensor))


def _interleave_rows(rows: NDArray[Any], head_count: int) -> NDArray[Any]:
    """Interleave the two halves of each head: RoPE pairs the halves in transformers, adjacent rows in llama.cpp."""
    return rows.reshape(head_count, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


if __name__ == "__main__":
    convert_model(Path(sys.argv[1]), Path(sys.argv[2]))
