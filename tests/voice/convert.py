"""Converts one of OpenAI's Whisper models for faster-whisper: `convert.py openai/whisper-tiny FOLDER`.

CTranslate2's own converter needs torch and transformers, which take far longer to install than the tests run.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy
from ctranslate2.specs import WhisperSpec
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer


def convert(name, folder):
    config, generation = (
        json.loads(Path(hf_hub_download(name, file)).read_text())
        for file in ("config.json", "generation_config.json")
    )
    sizes = (f"{half}_{size}" for half in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    spec = WhisperSpec(*(config[size] for size in sizes))
    fill(spec, load_file(hf_hub_download(name, "model.safetensors")))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())

    tokenizer = hf_hub_download(name, "tokenizer.json")
    ids = Tokenizer.from_file(tokenizer).get_vocab()
    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(config["vocab_size"] - len(ids))]
    spec.register_vocabulary(sorted(ids, key=ids.get) + timestamps)

    spec.validate()
    spec.optimize(quantization="float16")  # As in the published conversions.
    shutil.rmtree(scratch := folder.with_suffix(".new"), ignore_errors=True)
    scratch.mkdir(parents=True)
    spec.save(str(scratch))
    shutil.copyfile(tokenizer, scratch / "tokenizer.json")
    shutil.rmtree(folder, ignore_errors=True)
    scratch.rename(folder)


def fill(spec, weights):
    def linear(target, *names):
        """Several projections become one. Those for keys have no bias."""
        parts = [weights[f"{name}.weight"] for name in names]
        biases = [weights.get(f"{name}.bias", numpy.zeros(len(parts[0]), "float32")) for name in names]
        target.weight, target.bias = numpy.concatenate(parts), numpy.concatenate(biases)

    def norm(target, name):
        target.gamma, target.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(target, name, *groups):
        norm(target.layer_norm, f"{name}_layer_norm")
        for projection, group in zip(target.linear, [*groups, ["out"]], strict=True):
            linear(projection, *(f"{name}.{part}_proj" for part in group))

    for half, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        half.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(half.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(half.layer):
            prefix = f"{name}.layers.{number}"
            attention(layer.self_attention, f"{prefix}.self_attn", ["q", "k", "v"])
            if half is spec.decoder:
                attention(layer.attention, f"{prefix}.encoder_attn", ["q"], ["k", "v"])
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{prefix}.fc1")
            linear(layer.ffn.linear_1, f"{prefix}.fc2")
    linear(spec.encoder.conv1, "model.encoder.conv1")
    linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
