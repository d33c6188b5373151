"""An optimised module stands wherever the original did."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch_harness import CPU, from_torch

import gemmsmith

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]


def bert(kind=transformers.BertModel):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    return kind(transformers.BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, **sizes)).eval()


def batch(rows, length):
    mask = torch.arange(length) <= torch.randint(length, (rows, 1))
    return {"input_ids": torch.randint(len(WORDS), (rows, length)), "attention_mask": mask.long()}


def test_one_trace_takes_any_batch_and_length():
    module = bert()
    fast = gemmsmith.optimize(module, **CPU)
    for sizes in ((1, 5), (3, 9), (2, 2)):
        inputs = batch(*sizes)
        assert_close(fast(**inputs).to_tuple(), module(**inputs).to_tuple())
    (model,) = fast.gemmsmith_models
    assert [p.shape for p in model.parameters] == [(-1, -1)] * 2


def test_it_looks_like_the_module(tmp_path):
    module = bert()
    fast = gemmsmith.optimize(module, **CPU)
    assert isinstance(fast, transformers.BertModel)
    assert (fast.config, fast.device, fast.dtype) == (module.config, module.device, module.dtype)
    assert inspect.signature(fast.forward) == inspect.signature(module.forward)
    assert fast.to("cpu").eval() is fast
    fast.save_pretrained(tmp_path)
    loaded = transformers.AutoModel.from_pretrained(tmp_path)
    assert loaded.config.architectures == ["BertModel"]
    assert_close(loaded.state_dict(), module.state_dict())


def test_in_a_pipeline():
    module = bert(transformers.BertForSequenceClassification)
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    fast = gemmsmith.optimize(module, **CPU)
    actual, expected = (
        transformers.pipeline("text-classification", each, tokenizer=tokenizer)(
            ["a b", "c a b b", "c"], batch_size=2
        )
        for each in (fast, module)
    )
    assert actual == [{**each, "score": pytest.approx(each["score"])} for each in expected]
    assert len(fast.gemmsmith_models) == 1


def test_state_is_shared_and_hooks_run_once():
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(2, 4)
    fast, plain = gemmsmith.optimize(module, **CPU), module(x)
    fast.register_forward_hook(lambda _module, _inputs, y: y + 1)
    assert_close((fast(x), fast.forward(x), module(x)), (plain + 1, plain, plain + 1))
    fast[0] = nn.Linear(4, 2)
    assert_close(fast(x), module[0](x).tanh() + 1)
    assert type(fast[:1]) is nn.Sequential


def test_forward_can_be_wrapped():
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = gemmsmith.optimize(module, **CPU)
    inner = fast.forward
    fast.forward = lambda x: inner(x) * 2
    assert_close(fast(x), module(x) * 2)


@pytest.mark.filterwarnings("error:Gemmsmith")
def test_within_another_compiled_module():
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    twice = gemmsmith.optimize(gemmsmith.optimize(module, **CPU), **CPU)
    assert_close(from_torch(nn.Sequential(twice, nn.Tanh()))(x), module(x).tanh())
    assert_close(twice(x), module(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_module(duplicate):
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    copied, before = duplicate(gemmsmith.optimize(module, **CPU)), module(x)
    module.bias.data += 1
    assert_close(copied(x), before)
    assert len(copied.gemmsmith_models) == 1


def test_dropping_it_frees_the_weights():
    fast = gemmsmith.optimize(nn.Linear(4, 4), **CPU)
    fast(torch.ones(2, 4))
    weight = weakref.ref(fast.weight)
    gc.collect()  # The cycles that PyTorch's tracers leave take two passes to go.
    del fast
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_weights_stay_narrow_and_activations_are_f32(dtype):
    module, inputs = bert().to(dtype), batch(2, 5)
    fast = gemmsmith.optimize(module, **CPU)
    assert_close(fast(**inputs).to_tuple(), copy.deepcopy(module).float()(**inputs).to_tuple())
    (model,) = fast.gemmsmith_models
    sizes = {a.dtype.itemsize for a in model.arguments if a.name.endswith((".weight", ".bias"))}
    assert (sizes, fast.dtype) == ({2}, dtype)


def test_a_narrow_module_takes_either_type_and_updates_its_buffers():
    class Running(nn.Linear):
        def forward(self, x):
            self.total += (y := super().forward(x)).sum(0)
            return y

    module, x = Running(4, 4), torch.randn(2, 4).bfloat16()
    module.total = nn.Buffer(torch.zeros(4))
    fast, judge = gemmsmith.optimize(module.bfloat16(), **CPU), copy.deepcopy(module).float()
    for each in (x, x.float()):
        assert_close(fast(each), judge(x.float()))
    assert_close(module.total, judge.total.bfloat16())


def test_a_module_that_names_a_narrow_type_keeps_it():
    class Casting(nn.Linear):
        def forward(self, x):
            return super().forward(x.bfloat16())

    module, x = Casting(4, 4).bfloat16(), torch.randn(2, 4)
    assert_close(gemmsmith.optimize(module, **CPU)(x), module(x))


@pytest.mark.parametrize("by_position", [False, True])
def test_skip_padding_gives_zeros_in_the_rows_of_padding(by_position):
    module = bert()
    fast = gemmsmith.optimize(module, skip_padding=True, **CPU)
    for inputs in (batch(3, 16), batch(4, 5)):
        actual, expected = (
            fast(*inputs.values()) if by_position else fast(**inputs),
            module(**inputs),
        )
        assert not inputs["attention_mask"].all()
        assert_close(actual[0], expected[0] * inputs["attention_mask"][..., None])
        assert_close(actual.pooler_output, expected.pooler_output)


def test_skip_padding_leaves_a_decoder_of_the_same_length_alone():
    sizes = {"vocab_size": len(WORDS), "d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2}
    config = transformers.T5Config(num_layers=1, use_cache=False, **sizes)
    module, inputs = transformers.T5Model(config).eval(), batch(3, 6)
    inputs["decoder_input_ids"] = batch(3, 6)["input_ids"]
    actual, expected = (
        gemmsmith.optimize(module, skip_padding=True, **CPU)(**inputs),
        module(**inputs),
    )
    assert_close(actual.last_hidden_state, expected.last_hidden_state)
    states = expected.encoder_last_hidden_state * inputs["attention_mask"][..., None]
    assert_close(actual.encoder_last_hidden_state, states)


def test_only_modules_are_taken():
    with pytest.raises(gemmsmith.InvalidArgumentError, match=r"takes a torch\.nn\.Module"):
        gemmsmith.optimize(torch.sin)
