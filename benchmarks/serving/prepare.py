"""Writes a job's files: python -m benchmarks.serving.prepare JOB PATH

The name of the file says what it holds.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.serving.accuracy import SCORED_TOKENS
from benchmarks.serving.jobs import (
    JOBS,
    Job,
    answer,
    comparable,
    make_requests,
    model_class,
    tokens_of_text,
)


def _load(job: Job) -> Any:
    return model_class(job).from_pretrained(job.model, dtype=torch.float32).eval()


def _write_requests(job: Job, path: Path) -> None:
    """Also PyTorch's answers, in f32."""
    model = _load(job)
    arrays: dict[str, Any] = {}
    for i, request in enumerate(make_requests(job)):
        arrays |= {f"{key}{i}": value for key, value in request.items()}
        arrays[f"expected{i}"] = comparable(job, request, answer(job, model, request))
    np.savez(path, **arrays)


def _write_onnx(job: Job, path: Path) -> None:
    example = {key: torch.ones(2, 9, dtype=torch.int64) for key in ("input_ids", "attention_mask")}
    sizes = {key: {0: "batch", 1: "length"} for key in example}
    torch.onnx.export(
        _load(job), (), path, kwargs=example, dynamic_shapes=sizes, external_data=False
    )


def _write_ctranslate2(job: Job, path: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(job.model).convert(str(path), force=True)


def _write_gguf(job: Job, path: Path) -> None:
    """A Llama, with its matrices in f16."""
    import gguf

    model = _load(job)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head, and llama.cpp pairs of neighbours.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        stored = weight.half() if weight.ndim > 1 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_log_probabilities(job: Job, path: Path) -> None:
    with torch.no_grad():
        logits = _load(job)(torch.tensor([tokens_of_text(job, SCORED_TOKENS)])).logits[0]
    np.save(path, logits.log_softmax(-1).numpy())


def _quantize_onnx(job: Job, path: Path) -> None:
    """With 7-bit weights, since ONNX Runtime's products of full bytes saturate on AVX2."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(path.with_name("model.onnx"))
    del graph.graph.value_info[:]
    quantize_dynamic(
        graph, path, per_channel=True, reduce_range=True, op_types_to_quantize=["MatMul"]
    )


def _quantize_gguf(job: Job, path: Path) -> None:
    import llama_cpp as llama

    settings = llama.llama_model_quantize_default_params()
    is_bytes = job.quantize == "int8"
    settings.ftype = llama.LLAMA_FTYPE_MOSTLY_Q8_0 if is_bytes else llama.LLAMA_FTYPE_MOSTLY_Q4_0
    source = bytes(path.with_name("model.gguf"))
    if status := llama.llama_model_quantize(source, bytes(path), settings):
        raise RuntimeError(f"llama_model_quantize returned {status}")


_WRITERS = {
    ".npy": _write_log_probabilities,
    ".int8.onnx": _quantize_onnx,
    ".int8.gguf": _quantize_gguf,
    ".int4.gguf": _quantize_gguf,
    ".npz": _write_requests,
    ".onnx": _write_onnx,
    ".ct2": _write_ctranslate2,
    ".gguf": _write_gguf,
}

if __name__ == "__main__":
    destination = Path(sys.argv[2])
    _WRITERS["".join(destination.suffixes)](JOBS[sys.argv[1]], destination)
