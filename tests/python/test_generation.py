"""generate behaves as transformers' does, whatever the call asks for."""

import copy
import logging
import platform
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from generation_harness import (
    END,
    SEARCHES,
    WORDS,
    build,
    compare,
    optimize,
    pair,
    prompts,
    tokenizer,
)
from torch.testing import assert_close

import gemmsmith
from gemmsmith.__main__ import main
from gemmsmith._torch.generation import compiled_steps, decoding, search
from gemmsmith._torch.generation.compiled_steps import CompiledSteps, UntraceableError
from gemmsmith._torch.generation.kv_cache import KvCache
from gemmsmith._torch.generation.model_state import ModelState

DETAILS = {"return_dict_in_generate": True, "output_scores": True}
# With so many ways to end, sequences of a batch end at different steps.
MANY_ENDS = {"eos_token_id": [END, *range(10, 22)]}
BASELINE, FOREIGN = ("x86-64", "arm64")[:: 1 if platform.machine() == "x86_64" else -1]


@pytest.fixture
def llama():
    model, fast = pair("llama")
    return model, fast, prompts(model, [7, 3, 5])


@pytest.mark.parametrize(
    "settings",
    [
        MANY_ENDS,
        {**MANY_ENDS, "min_new_tokens": 4},
        {**MANY_ENDS, "min_length": 12},
        {"suppress_tokens": range(0, 200, 2), "begin_suppress_tokens": range(50)},
        {"repetition_penalty": 1.7, "forced_eos_token_id": END},
        {"no_repeat_ngram_size": 1},
        {"bad_words_ids": [[5], [6, 7]], "sequence_bias": [[[9], 4.0]]},
        {"do_sample": True, "top_k": 0, "top_p": 0.5},
        {"do_sample": True, "top_k": 500, "min_p": 0.1, "num_return_sequences": 3},
        {"use_cache": False},
        {"max_new_tokens": 1},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_settings(llama, settings):
    compare(*llama, **DETAILS, **settings)


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("length_penalty", [-1.0, 1.0, 2.0])
@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_beams_that_end_at_different_steps(architecture, length_penalty, early_stopping):
    model, fast = pair(architecture)
    rules = {"length_penalty": length_penalty, "early_stopping": early_stopping, **MANY_ENDS}
    inputs = prompts(model, [7, 3, 5])
    compare(model, fast, inputs, num_beams=3, num_return_sequences=3, **rules, **DETAILS)


def test_forced_tokens_leave_ties_among_the_beams():
    model, fast = pair("t5")
    forced = {"forced_bos_token_id": 7, "forced_eos_token_id": END}
    compare(model, fast, prompts(model, [4]), num_beams=3, **forced)


def test_the_top_of_many_scores_is_pytorchs():
    random = np.random.default_rng(0)
    for levels in (3, 300, 1 << 24):
        for special in (0, -np.inf, np.nan):
            scores = random.integers(levels, size=(2, 1001)).astype(np.float32)
            scores[0, random.integers(1001, size=2)], scores[1, -1] = special, levels
            values, places = search._top_of_many(scores, 6)
            expected = torch.from_numpy(scores).topk(6)
            np.testing.assert_array_equal(values, expected.values)
            np.testing.assert_array_equal(places, expected.indices)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_users_processors_and_criteria_see_what_they_would(llama, beams):
    seen = []

    class Doubling(transformers.MinLengthLogitsProcessor):
        def __call__(self, sequences, scores):
            seen.append((sequences.clone(), scores.clone()))
            return scores * 2

    def on_a_multiple_of_five(sequences, scores, **_):
        return (sequences[:, -1] % 5 == 0) & (len(scores) > 2)

    own = {"logits_processor": [Doubling(0, END)], "stopping_criteria": [on_a_multiple_of_five]}
    compare(*llama, num_beams=beams, **own, **DETAILS)
    assert_close(seen[len(seen) // 2 :], seen[: len(seen) // 2], rtol=1e-3, atol=1e-3)


def test_a_streamer_gets_the_prompt_and_each_token(llama):
    class Recorder(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    compare(*llama, streamer=(recorder := Recorder()), **MANY_ENDS)
    assert recorder[: len(recorder) // 2] == recorder[len(recorder) // 2 :]
    assert recorder.count("end") == 2


@pytest.mark.parametrize("architecture", ["llama", "t5"])
@pytest.mark.parametrize("beams", [1, 3])
def test_the_returned_cache_is_transformers(architecture, beams):
    model, fast = pair(architecture)
    actual, expected = compare(model, fast, prompts(model, [4]), num_beams=beams, **DETAILS)
    assert_close(list(actual.cache), list(expected.cache), rtol=1e-3, atol=1e-3)


def test_every_length_of_prompt_is_served_by_what_was_compiled(monkeypatch, caplog):
    monkeypatch.setattr(decoding, "_CHUNK_TOKENS", 8)
    monkeypatch.setattr(decoding, "_LEAST_CHUNK", 8)
    model, fast = pair("llama")
    compare(model, fast, prompts(model, [4]))
    with caplog.at_level(logging.INFO, "gemmsmith"):
        for length in (1, 2, 8, 9, 21, 100):
            compare(model, fast, prompts(model, [length]), **DETAILS)
    assert caplog.messages == []


def test_a_sliding_window_fills_in_the_prompt_or_after_it(monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK_TOKENS", 4)
    monkeypatch.setattr(decoding, "_LEAST_CHUNK", 4)
    model, fast = pair("gemma3_text")
    for length in (2, 15):
        compare(model, fast, prompts(model, [length]), **DETAILS)


def test_beams_copy_only_what_they_do_not_share(monkeypatch):
    spans, original = [], KvCache.copy

    def record(cache, source, target, start, stop):
        spans.append((start, stop))
        original(cache, source, target, start, stop)

    monkeypatch.setattr(KvCache, "copy", record)
    model, fast = pair("llama")
    compare(model, fast, prompts(model, [30]), num_beams=3, max_new_tokens=20)
    assert spans[:2] == [(0, 30)] * 2
    assert min(start for start, _ in spans[2:]) == 30 < max(start for start, _ in spans)


def test_threads_share_the_model():
    model, fast = pair("llama")
    requests = [{**prompts(model, [n]), "max_new_tokens": 12} for n in range(2, 14)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda request: fast.generate(**request), requests))
    assert_close(answers, [model.generate(**request) for request in requests])


def test_changes_to_the_model_are_followed(monkeypatch):
    model = build("gpt2")
    fast, inputs = optimize(model), prompts(model, [1])
    changes = [
        lambda: None,
        lambda: model.transformer.h[0].mlp.c_fc.weight.data.neg_(),
        lambda: setattr(model.transformer.ln_f, "eps", 3.0),
        lambda: monkeypatch.setattr(type(model.transformer.h[0].mlp), "forward", lambda _, x: x),
    ]
    for change in changes:
        change()
        compare(model, fast, inputs, max_new_tokens=3, **DETAILS)


def test_16_bit_weights_are_read_as_f32():
    model = build("t5").to(torch.bfloat16)
    inputs, settings = prompts(model, [4]), {"max_new_tokens": 5, **DETAILS}
    actual = optimize(model).generate(**inputs, **settings)
    expected = copy.deepcopy(model).float().generate(**inputs, **settings)
    assert_close(actual.scores, expected.scores, rtol=1e-3, atol=1e-3)


def test_a_second_process_would_not_trace(tmp_path, caplog):
    for _ in range(2):
        caplog.clear()
        model = build("gpt2")
        with caplog.at_level(logging.INFO, "gemmsmith"):
            compare(model, optimize(model, cache=tmp_path), prompts(model, [3]))
    assert not [line for line in caplog.messages if line.startswith("tracing")]
    other = build("gpt2", layer_norm_epsilon=0.5)
    compare(other, optimize(other, cache=tmp_path), prompts(other, [3]), **DETAILS)


def in_pytorch(model, fast, reason, **inputs):
    expected = model.generate(**copy.deepcopy(inputs), max_new_tokens=6)
    with pytest.warns(RuntimeWarning, match=f"generates in PyTorch: .*{reason}"):
        actual = fast.generate(**inputs, max_new_tokens=6)
    assert_close(getattr(actual, "sequences", actual), getattr(expected, "sequences", expected))


@pytest.mark.parametrize(
    ("reason", "more"),
    [
        ("output_hidden_states", {"output_hidden_states": True, "return_dict_in_generate": True}),
        ("its own cache", {"cache": transformers.DynamicCache()}),
        ("inputs_embeds", {"inputs_embeds": torch.arange(128.0).view(1, 4, 32).sin()}),
        ("is_causal", {"is_causal": False}),
        ("an assistant", {"prompt_lookup_num_tokens": 2}),
    ],
)
def test_other_calls_run_in_pytorch(reason, more):
    model, fast = pair("llama")
    in_pytorch(model, fast, reason, **prompts(model, [4]), **more)


def test_other_models_run_in_pytorch():
    config = transformers.MambaConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=1)
    mamba = transformers.MambaForCausalLM(config).eval()
    in_pytorch(mamba, optimize(mamba), "its cache|K/V cache", input_ids=torch.tensor([[5, 6, 7]]))


@pytest.mark.parametrize(
    ("reason", "activation"),
    [
        ("cannot trace", lambda x: x if x.sum() > 0 else -x),
        ("none of its modules holds", torch.ones(()).mul),
        ("forward hooks", torch.relu),
    ],
)
def test_code_that_a_trace_would_not_follow_runs_in_pytorch(reason, activation):
    model = build("gpt2")
    del (mlp := model.transformer.h[0].mlp).act
    mlp.act = activation
    if reason == "forward hooks":
        mlp.register_forward_hook(lambda _, __, y: -y)
    in_pytorch(model, optimize(model), reason, **prompts(model, [3]))


def test_an_encoder_with_no_lowering_runs_in_pytorch_beside_compiled_steps():
    model = build("t5")
    del (layer := model.encoder.block[0].layer[1].DenseReluDense).act
    layer.act = lambda x: torch.special.airy_ai(x)
    with pytest.warns(RuntimeWarning, match="encodes in PyTorch"):
        compare(model, optimize(model), prompts(model, [4]))


@pytest.mark.parametrize(("architecture", "beams"), [("llama", 1), ("t5", 3)])
def test_the_cache_grows_with_the_sequence(monkeypatch, architecture, beams):
    monkeypatch.setattr(decoding, "_CACHE_TOKENS", 4)
    monkeypatch.setattr(decoding, "_LEAST_CAPACITY", 4)
    model, fast = pair(architecture)
    compare(model, fast, prompts(model, [1]), num_beams=beams, min_new_tokens=10, **DETAILS)


def test_a_limit_that_is_never_reached_costs_nothing(llama):
    compare(*llama, max_new_tokens=1 << 60, eos_token_id=[*range(WORDS // 2)])


def test_a_decoders_prompt_with_padding():
    model = build("m2m_100", encoder_layers=1, decoder_layers=1)
    tokens = torch.tensor([[0, 0, 1, 9]])
    prefix = {"decoder_input_ids": tokens, "decoder_attention_mask": (tokens != 0).long()}
    compare(model, optimize(model), prompts(model, [4]), **prefix, **DETAILS)


def test_a_speech_models_mask_is_longer_than_its_states():
    model, fast = pair("whisper")
    compare(model, fast, prompts(model, [1]), attention_mask=torch.ones(1, 20, dtype=torch.int32))


@pytest.mark.parametrize("search", ["sampled", "beams"])
@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_pytorch_finishes_a_search_whose_next_step_does_not_compile(
    monkeypatch, architecture, search
):
    model, fast = pair(architecture)
    inputs, find = prompts(model, [7, 3, 5]), CompiledSteps.find

    def find_the_first_few(steps, form, sizes):
        if sizes["t"] > 8:
            raise UntraceableError("too long")
        return find(steps, form, sizes)

    monkeypatch.setattr(CompiledSteps, "find", find_the_first_few)
    reasons = []
    monkeypatch.setattr(fast.generate, "_warn", reasons.append)
    actual, expected = compare(model, fast, inputs, **SEARCHES[search], **DETAILS)
    assert_close(list(actual.cache), list(expected.cache), rtol=1e-3, atol=1e-3)
    assert reasons == ["too long"]


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("airy_ai", lambda logits, past: torch.special.airy_ai(logits) if past > 3 else logits),
        ("its trace assumed", lambda logits, past: logits * (1 + int(past))),
    ],
    ids=["late op with no lowering", "trace for each length"],
)
def test_a_model_that_stops_compiling_in_mid_search(monkeypatch, reason, change):
    monkeypatch.setattr(compiled_steps, "_MOST_TRACES", 2)
    model = build("gpt2", n_layer=1)

    class Changing(type(model)):
        def forward(self, input_ids, cache, **keywords):
            past = cache.get_seq_length()
            output = super().forward(input_ids, cache, **keywords)
            output.logits = change(output.logits, past)
            return output

    model.__class__ = Changing
    in_pytorch(model, optimize(model), reason, input_ids=torch.tensor([[5]]), min_new_tokens=6)


SCALE = 1.0
SETTINGS = {"scales": [1.0]}


@pytest.mark.parametrize("place", ["object", "container", "closure", "builtin", "numpy"])
def test_whatever_the_code_reads_is_part_of_the_models_state(monkeypatch, place):
    options, scale = SimpleNamespace(scale=1.0), 1.0
    first, second = {"builtin": (torch.relu, torch.tanh)}.get(place, np.float32([1, 2]))
    monkeypatch.setitem(globals(), "SCALE", first)
    model = build("gpt2")
    del (mlp := model.transformer.h[0].mlp).act
    mlp.act = lambda x: (x, options.scale, SETTINGS["scales"][0], scale, SCALE)
    before = ModelState(model)
    assert before.unchanged()
    assert before.is_like(ModelState(model))
    if place == "object":
        options.scale = 2.0
    elif place == "container":
        monkeypatch.setitem(SETTINGS, "scales", [2.0])
    elif place == "closure":
        scale = 2.0
    else:
        monkeypatch.setitem(globals(), "SCALE", second)
    assert not before.unchanged()
    assert not before.is_like(ModelState(model))


def test_a_model_that_keeps_state_in_a_list_runs_in_pytorch():
    model, calls = build("gpt2", n_layer=1), []
    del (mlp := model.transformer.h[0].mlp).act
    mlp.act = lambda x: calls.append(None) or x
    in_pytorch(model, optimize(model), "outside its cache", **prompts(model, [1]))


def test_a_static_cache_does_not_change_the_model(llama, caplog):
    compare(*llama)
    with caplog.at_level(logging.INFO, "gemmsmith"):
        compare(*llama, cache_implementation="static")
    assert caplog.messages == []


def test_a_pipeline_generates_with_the_compiled_steps():
    model = build("gpt2")
    fast, settings = optimize(model), {"max_new_tokens": 5, "do_sample": False}
    texts = [
        transformers.pipeline("text-generation", each, tokenizer=tokenizer())("w5 w6", **settings)
        for each in (model, fast)
    ]
    assert texts[0] == texts[1]
    assert len(fast.gemmsmith_models) == 2


def test_a_token_or_position_out_of_range_is_an_error():
    model, fast = pair("gpt2")
    with pytest.raises(gemmsmith.CheckFailedError, match="index 96 is out of range"):
        fast.generate(torch.tensor([[5, WORDS]]), max_new_tokens=1)
    with pytest.raises(IndexError, match="index 128 is out of range"):
        fast.generate(**prompts(model, [126]), min_new_tokens=5, max_new_tokens=5)


@pytest.mark.parametrize(
    "settings", [{}, {"do_sample": True, "top_k": 5, **DETAILS}, {"num_beams": 3}]
)
def test_logits_may_stay_in_tensors_as_they_do_on_a_gpu(llama, monkeypatch, settings):
    monkeypatch.setattr(decoding, "stays_on", lambda _: True)
    compare(*llama, **settings)


def export_for(model, folder, *flags):
    model.save_pretrained(folder / "checkpoint")
    words = ["export", str(folder / "checkpoint"), "-o", str(folder), "--generate", "--length=4"]
    return main([*words, *flags])


def test_an_export_for_a_baseline_cpu_runs_here(tmp_path):
    model, tokens = build("t5", num_layers=1, num_decoder_layers=1), torch.tensor([[5, 6, 7]])
    assert export_for(model, tmp_path, f"--cpu={BASELINE}", "--threads=1") == 0
    encoder = gemmsmith.load(tmp_path / "encoder.gsx", tmp_path / "encoder.safetensors")
    assert_close(torch.from_numpy(encoder(tokens)[0]), model.get_encoder()(tokens)[0])
    for name in ("prefill", "decode"):
        step = gemmsmith.load(tmp_path / f"{name}.gsx", tmp_path / "decoder.safetensors")
        assert [info.name for info in step.arguments if info.role == "context"] == [
            "encoder_states"
        ]


@pytest.mark.parametrize(
    ("flag", "refusal"), [(f"--cpu={FOREIGN}", f"lacks {FOREIGN}"), ("--target=sm_90", "cuda|CUDA")]
)
def test_an_export_may_be_for_a_machine_that_this_is_not(flag, refusal, tmp_path):
    assert export_for(build("llama", num_hidden_layers=1), tmp_path, flag) == 0
    for name in ("prefill", "decode"):
        with pytest.raises(gemmsmith.Error, match=refusal):
            gemmsmith.load(tmp_path / f"{name}.gsx", tmp_path / "decoder.safetensors", device="cpu")


def test_an_export_names_a_processor_that_there_is_not(tmp_path, capsys):
    assert export_for(build("llama", num_hidden_layers=1), tmp_path, "--cpu=pentium4") == 1
    assert "'pentium4' is not a processor" in capsys.readouterr().err
