"""Small random models that generate, and a comparison with transformers' own search."""

import functools
import warnings

import tokenizers
import torch
import transformers
from torch.testing import assert_close

import gemmsmith

WORDS, PAD, START, END = 96, 0, 1, 2
_COMMON = {"vocab_size": WORDS, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
_GROUPED = {**_DECODER, "num_key_value_heads": 2, "head_dim": 8}
_PAIR = {
    "d_model": 32,
    "decoder_start_token_id": START,
    **{f"{half}_layers": 2 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 4 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 48 for half in ("encoder", "decoder")},
}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}

# The head and the configuration of each architecture.
ARCHITECTURES = {
    "llama": ("CausalLM", _GROUPED),
    "gpt2": ("CausalLM", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128}),
    "mistral": ("CausalLM", {**_GROUPED, "sliding_window": 5}),
    "qwen3": ("CausalLM", _GROUPED),
    "gemma3_text": (
        "CausalLM",
        {**_GROUPED, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "mixtral": ("CausalLM", {**_GROUPED, "num_local_experts": 4}),
    "gpt_neox": ("CausalLM", _DECODER),
    "opt": ("CausalLM", {**_DECODER, "ffn_dim": 48, "word_embed_proj_dim": 16}),
    "bloom": ("CausalLM", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "phi3": ("CausalLM", {**_DECODER, "original_max_position_embeddings": 128}),
    "t5": ("Seq2SeqLM", {**_T5, "decoder_start_token_id": PAD}),
    "bart": ("Seq2SeqLM", {**_PAIR, "max_position_embeddings": 128}),
    "m2m_100": ("Seq2SeqLM", {**_PAIR, "max_position_embeddings": 128}),
    "whisper": (
        "SpeechSeq2Seq",
        {
            **_PAIR,
            "num_mel_bins": 8,
            "max_source_positions": 10,
            "max_target_positions": 64,
            "begin_suppress_tokens": [END],
            "suppress_tokens": [PAD],  # Its generate fails on a sequence of nothing else.
        },
    ),
}

SEARCHES = {
    "greedy": {},
    "sampled": {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9},
    "beams": {"num_beams": 3, "num_return_sequences": 2, "no_repeat_ngram_size": 2},
    "sampled beams": {"num_beams": 3, "do_sample": True},
}


def build(architecture, **changes):
    """Its weights are large enough that each token depends on all those before it."""
    head, settings = ARCHITECTURES[architecture]
    config = transformers.AutoConfig.for_model(architecture, **_COMMON | settings | changes)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(std=0.25)
    return model


def tokenizer():
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w3")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0")


def optimize(model, **options):
    return gemmsmith.optimize(model, **{"device": "cpu", "autotune_level": 0, **options})


@functools.cache
def pair(architecture):
    """A model and its optimised form, which tests share since tracing is slow."""
    model = build(architecture)
    return model, optimize(model)


def prompts(model, lengths):
    """A batch, padded on the side that the model wants."""
    random = torch.Generator().manual_seed(sum(lengths))
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(len(lengths), 8, 20, generator=random)}
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask if model.config.is_encoder_decoder else mask.flip(1)
    tokens = torch.randint(END + 1, WORDS, mask.shape, generator=random)
    return {"input_ids": tokens * mask, "attention_mask": mask.long()}


def compare(model, fast, inputs, **settings):
    """Fails unless `fast` gives what `model` does, with compiled steps. Returns both outputs."""
    settings = {"max_new_tokens": 10, **settings}
    torch.manual_seed(1)
    expected = model.generate(**inputs, **settings)
    state = torch.get_rng_state()
    torch.manual_seed(1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*generates in PyTorch")
        actual = fast.generate(**inputs, **settings)
    assert type(actual) is type(expected)
    assert torch.equal(torch.get_rng_state(), state)
    if isinstance(expected, torch.Tensor):
        assert_close(actual, expected)
    else:
        assert actual.keys() == expected.keys()
        for name in expected.keys() - {"cache"}:
            assert_close(actual[name], expected[name], rtol=1e-3, atol=1e-3)
    return actual, expected
