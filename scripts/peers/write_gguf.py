"""Writes a Llama checkpoint as an F16 GGUF file for timing: `write_gguf FOLDER TARGET`.

The weights are the checkpoint's own. The tokenizer and any RoPE scaling, which cost no time, are left out.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import safetensors.torch
import transformers


def describe(writer: Any, config: Any) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def pair_neighbours(tensor: Any, head_width: int) -> Any:
    """transformers rotates each row of a head with the one half a head away, and llama.cpp with the next one."""
    return tensor.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)


def main(folder: Path, target: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.model_type != "llama":
        sys.exit(f"cannot convert a {config.model_type} model; give its F16 GGUF file with --gguf")
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    describe(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for shard in sorted(folder.glob("model*.safetensors")):
        for name, tensor in safetensors.torch.load_file(shard).items():
            if name.endswith("inv_freq") or (config.tie_word_embeddings and name == "lm_head.weight"):
                continue
            renamed = names.get_name(name, try_suffixes=(".weight", ".bias")) or sys.exit(f"GGUF has no {name}")
            rows = pair_neighbours(tensor, config.head_dim) if ".q_proj." in name or ".k_proj." in name else tensor
            stored = rows.half() if rows.ndim == 2 else rows.float()
            writer.add_tensor(renamed, stored.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
