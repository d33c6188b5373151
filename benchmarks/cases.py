"""Builds each workload, with seeded random weights, as its users would write it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import gemmsmith
from benchmarks.workloads import BEAMS, GENERATED_LENGTH


class Forward(torch.nn.Module):
    """A function of tensors, and the model whose weights it uses."""

    def __init__(self, function: Callable[..., Any], model: Any = None) -> None:
        super().__init__()
        self.function = function
        self.model = model
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = self.function(*inputs)
        return (results,) if isinstance(results, Tensor) else tuple(results)


@dataclass(frozen=True)
class Case:
    module: Forward  # What the PyTorch peers and ONNX Runtime get.
    inputs: Callable[[], list[Tensor]]
    # Writes the StableHLO, if that is not the export of `module`.
    export: Callable[[list[Tensor]], gemmsmith.Exported] | None = None
    # How often a call must read a weight whole, by its name, for the roofline.
    reads: Callable[[str], int] = lambda _: 1


def _tokens(*shape: int) -> Tensor:
    return torch.randint(3, 30000, shape)


def _padded(batch: int, length: int) -> Tensor:
    """A mask that keeps at least half of each row, and never all of it."""
    return (torch.arange(length) < torch.randint(length // 2, length, (batch, 1))).long()


def sd_bmm() -> Case:
    def inputs() -> list[Tensor]:
        return [torch.rand(16, 4096, 4096), torch.randn(16, 4096, 40)]

    return Case(Forward(torch.bmm), inputs)


def sd_attention() -> Case:
    def written(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = torch.einsum("bid,bjd->bij", q, k) * 40**-0.5
        return torch.einsum("bij,bjd->bid", scores.softmax(-1), v)

    return Case(
        Forward(lambda *qkv: F.scaled_dot_product_attention(*(x[None] for x in qkv))[0]),
        lambda: [torch.randn(16, 4096, 40) for _ in range(3)],
        lambda inputs: gemmsmith.export(Forward(written), inputs),
    )


def beam_attention() -> Case:
    sources, heads, length, size = 8, 16, 1024, 64

    def copied_for_each_beam(q: Tensor, k: Tensor, v: Tensor, keep: Tensor) -> Tensor:
        order = torch.arange(sources).view(-1, 1).repeat(1, BEAMS).view(-1)
        k, v, keep = (x.index_select(0, order) for x in (k, v, keep))
        scores = torch.bmm(q * size**-0.5, k.flatten(0, 1).mT).view(-1, heads, 1, length)
        scores = scores.masked_fill(~keep[:, None, None], -torch.inf)
        return torch.bmm(scores.flatten(0, 1).softmax(-1), v.flatten(0, 1))

    def shared(q: Tensor, k: Tensor, v: Tensor, keep: Tensor) -> Tensor:
        q = q.view(sources, BEAMS, heads, size).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(q, k, v, keep[:, None, None])
        return mixed.transpose(1, 2).reshape(-1, 1, size)

    def inputs() -> list[Tensor]:
        k, v = (torch.randn(sources, heads, length, size) for _ in range(2))
        return [
            torch.randn(sources * BEAMS * heads, 1, size),
            k,
            v,
            _padded(sources, length).bool(),
        ]

    return Case(
        Forward(shared), inputs, lambda x: gemmsmith.export(Forward(copied_for_each_beam), x)
    )


def _transformer(kind: str, head: str, **settings: Any) -> Any:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    return getattr(transformers, f"AutoModel{head}").from_config(config)


def _cache(tensors: tuple[Tensor, ...]) -> Any:
    import transformers

    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def _cached(cache: Any) -> list[Tensor]:
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


def _bart_base() -> Any:
    sizes = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    return _transformer("bart", "ForSeq2SeqLM", d_model=768, **halves)


def bart_step() -> Case:
    import transformers

    model = _bart_base()
    model.model.encoder.layers = torch.nn.ModuleList()

    def step(states: Tensor, mask: Tensor, tokens: Tensor, seen: Tensor, *past: Tensor) -> Any:
        cache = transformers.EncoderDecoderCache(_cache(past), transformers.DynamicCache())
        output = model(
            encoder_outputs=(states.repeat_interleave(BEAMS, 0),),
            attention_mask=mask.repeat_interleave(BEAMS, 0),
            decoder_input_ids=tokens,
            decoder_attention_mask=seen,
            past_key_values=cache,
        )
        return output.logits, *_cached(cache.self_attention_cache)

    def inputs() -> list[Tensor]:
        past = [torch.randn(8, 12, 16, 64) for _ in range(12)]
        seen = torch.ones(8, 17, dtype=torch.long)
        return [torch.randn(2, 512, 768), _padded(2, 512), _tokens(8, 1), seen, *past]

    return Case(Forward(step, model), inputs, reads=lambda name: "positions" not in name)


def bart_generate() -> Case:
    import transformers

    model = _bart_base()
    # With no end token, every engine takes the same number of steps.
    model.generation_config = transformers.GenerationConfig(
        num_beams=BEAMS, max_length=GENERATED_LENGTH, decoder_start_token_id=2, pad_token_id=1
    )

    def export(inputs: list[Tensor]) -> gemmsmith.Exported:
        from benchmarks import jax_bart

        weights = {name: value.numpy() for name, value in model.model.named_parameters()}
        arguments = [weights, *(x.int().numpy() for x in inputs)]
        search = jax_bart.beam_search(BEAMS, GENERATED_LENGTH)
        return gemmsmith.export(search, arguments, weight_argnums=0)

    def reads(name: str) -> int:
        if "positions" in name:
            return 0
        once = ("weights.encoder.", "encoder_attn.k_proj", "encoder_attn.v_proj")
        return 1 if any(part in name for part in once) else GENERATED_LENGTH - 1

    return Case(
        Forward(lambda tokens, mask: model.generate(tokens, attention_mask=mask).int(), model),
        lambda: [_tokens(2, 64), _padded(2, 64)],
        export,
        reads,
    )


def bert(batch: int = 1, length: int = 128) -> Case:
    model = _transformer("bert", "")
    return Case(
        Forward(lambda *inputs: model(*inputs).to_tuple(), model),
        lambda: [_tokens(batch, length), _padded(batch, length), _tokens(batch, length) % 2],
        reads=lambda name: "embeddings" not in name,
    )


def t5() -> Case:
    model = _transformer("t5", "ForSeq2SeqLM", use_cache=False)
    return Case(
        Forward(lambda *inputs: model(*inputs).logits, model),
        lambda: [_tokens(1, 128), _padded(1, 128), _tokens(1, 32)],
    )


def gpt2_decode() -> Case:
    model = _transformer("gpt2", "ForCausalLM")

    def step(token: Tensor, mask: Tensor, position: Tensor, *past: Tensor) -> Any:
        cache = _cache(past)
        output = model(token, past_key_values=cache, attention_mask=mask, position_ids=position)
        return output.logits, *_cached(cache)

    def inputs() -> list[Tensor]:
        past = [torch.randn(1, 12, 128, 64) for _ in range(24)]
        return [_tokens(1, 1), _padded(1, 129), torch.tensor([[128]]), *past]

    return Case(Forward(step, model), inputs, reads=lambda name: "wpe" not in name)


def eigh(batch: int, size: int) -> Case:
    def export(inputs: list[Tensor]) -> gemmsmith.Exported:
        import jax.numpy as jnp

        return gemmsmith.export(jnp.linalg.eigh, inputs[0].numpy())

    def inputs() -> list[Tensor]:
        x = torch.randn(batch, size, size)
        return [(x + x.mT) / 2]

    return Case(Forward(torch.linalg.eigh), inputs, export)


def build(name: str) -> Case:
    """The same weights in every process."""
    torch.manual_seed(0)
    kind, _, sizes = name.partition("_")
    if sizes[:1].isdigit():
        batch, size = map(int, sizes.split("x"))
        return bert(batch, size) if kind == "bert" else eigh(batch, size)
    plain = (sd_bmm, sd_attention, beam_attention, bart_step, bart_generate, bert, t5, gpt2_decode)
    return next(case() for case in plain if case.__name__ == name)
