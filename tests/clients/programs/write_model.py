"""Writes a two-layer Llama model with random Q8_0 weights and no vocabulary, for llama-bench."""

import sys

import gguf
import numpy

LAYERS, WIDTH, HIDDEN, HEADS, TOKENS = 2, 256, 512, 4, 256

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count(LAYERS)
writer.add_context_length(512)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(HIDDEN)
writer.add_head_count(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_vocab_size(TOKENS)
writer.add_tokenizer_model("no_vocab")

matrices = {"token_embd": (TOKENS, WIDTH), "output": (TOKENS, WIDTH)}
norms = ["output_norm"]
for layer in range(LAYERS):
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH))
    shapes.update(ffn_gate=(HIDDEN, WIDTH), ffn_up=(HIDDEN, WIDTH), ffn_down=(WIDTH, HIDDEN))
    matrices.update({f"blk.{layer}.{name}": shape for name, shape in shapes.items()})
    norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]

generator = numpy.random.default_rng(0)
q8 = gguf.GGMLQuantizationType.Q8_0
for name, shape in matrices.items():
    weights = generator.normal(0, 0.02, shape).astype(numpy.float32)
    writer.add_tensor(f"{name}.weight", gguf.quantize(weights, q8), raw_dtype=q8)
for name in norms:
    writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, numpy.float32))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
