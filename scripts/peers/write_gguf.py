"""Writes a Llama checkpoint with a byte-level tokenizer as an F16 GGUF file: `write_gguf FOLDER TARGET`."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import safetensors.torch
import transformers


def describe(writer: Any, config: Any) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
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


def describe_rope(writer: Any, config: Any) -> None:
    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        plain = transformers.LlamaConfig(head_dim=config.head_dim, rope_parameters={"rope_theta": rope["rope_theta"]})
        unscaled, scaled = (
            transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(c).inv_freq for c in (plain, config)
        )
        writer.add_tensor("rope_freqs.weight", (unscaled / scaled).numpy())
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(
            rope.get("original_max_position_embeddings", config.max_position_embeddings)
        )


def describe_tokenizer(writer: Any, folder: Path, size: int) -> None:
    tokenizer, stored = (
        transformers.AutoTokenizer.from_pretrained(folder),
        json.loads((folder / "tokenizer.json").read_text("utf-8")),
    )
    cutting = json.dumps(stored["pre_tokenizer"])
    if "ByteLevel" not in cutting:
        sys.exit("cannot convert this model's tokenizer; give its GGUF file with --gguf")
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    kinds = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.UNUSED] * (size - len(tokens))
    for index, added in tokenizer.added_tokens_decoder.items():
        kinds[index] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe" if "{1,3}" in cutting else "smollm" if "Digits" in cutting else "gpt-2")
    writer.add_token_list(tokens + [f"[PAD{index}]" for index in range(len(tokens), size)])
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in stored["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def pair_neighbours(tensor: Any, head_width: int) -> Any:
    """transformers rotates each row of a head with the one half a head away, and llama.cpp with the next one."""
    return tensor.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder: Path, target: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.model_type != "llama":
        sys.exit(f"cannot convert a {config.model_type} model; give its GGUF file with --gguf")
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    describe(writer, config)
    describe_rope(writer, config)
    describe_tokenizer(writer, folder, config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for shard in sorted(folder.glob("model*.safetensors")):
        for name, tensor in safetensors.torch.load_file(shard).items():
            if name.endswith("inv_freq") or (config.tie_word_embeddings and name == "lm_head.weight"):
                continue
            renamed = names.get_name(name, try_suffixes=(".weight", ".bias")) or sys.exit(f"GGUF has no {name}")
            rows = pair_neighbours(tensor, config.head_dim) if ".q_proj." in name or ".k_proj." in name else tensor
            stored = rows.half() if rows.ndim == 2 else rows.float()
            writer.add_tensor(renamed, stored.contiguous().numpy())
    finish(writer)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
