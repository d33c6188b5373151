"""Traces one step of a transformers model, which appends tokens to a K/V cache, to StableHLO."""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from transformers.modeling_outputs import BaseModelOutput

from gemmsmith._errors import Error
from gemmsmith._torch.convert import lower, refusal
from gemmsmith._torch.decompositions import whole_ops_kept
from gemmsmith._torch.generation.kv_cache import Slot
from gemmsmith._torch.generation.signature import CONTEXT, Form, StepTrace, input_shapes, slot_name
from gemmsmith._torch.generation.tensors import activation_type, named_tensors, with_tensors
from gemmsmith._torch.generation.traced_cache import lower_append, traced_cache
from gemmsmith._torch.generation.writes import drop_writes
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.symbols import from_one
from gemmsmith._torch.tracing import tracing


def _call(model: Any, form: Form, inputs: Mapping[str, Tensor], slots: list[Slot]) -> Tensor:
    """Calls the model as transformers' searches do, and gives the last token's logits."""
    given = {
        name: tensor.flatten(0, 1) if form.copies > 1 else tensor
        for name, tensor in inputs.items()
        if name not in CONTEXT
    }
    tokens, mask = given["tokens"], given["mask"]
    keywords = {"cache": traced_cache(model, form, mask.shape[1] - tokens.shape[1], slots)}
    prefix = "decoder_" if form.state_width else ""
    if form.masked:
        keywords[f"{prefix}attention_mask"] = mask
    if form.positioned:
        keywords[f"{prefix}position_ids"] = given["positions"]
    if form.state_width:
        states, source_mask = (
            x if x is None else x[:, None].expand(-1, form.copies, *x.shape[1:]).flatten(0, 1)
            for x in map(inputs.get, CONTEXT)
        )
        keywords["encoder_outputs"] = BaseModelOutput(last_hidden_state=states)
        keywords["attention_mask"] = source_mask
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        keywords["logits_to_keep"] = 1
    elif form.prefill and isinstance(head := model.get_output_embeddings(), torch.nn.Linear):
        head._forward_pre_hooks = copy.copy(head._forward_pre_hooks)
        head.register_forward_pre_hook(lambda _, x: x[0][:, -1:] if x[0].ndim == 3 else None)

    before = named_tensors(model)
    prepared = model.prepare_inputs_for_generation(
        tokens, use_cache=True, is_first_iteration=form.prefill, **keywords
    )
    output = model(**prepared, return_dict=True)
    if changed := [k for k, v in named_tensors(model).items() if before.get(k) is not v]:
        raise Error(f"it keeps state outside its cache, in {changed[0]}")
    if not slots or output.get("cache") is not keywords["cache"] or output.logits.ndim != 3:
        raise Error("it does not give each token's logits from a K/V cache")
    return output.logits[:, -1].float()


def _symbol(environment: ShapeEnv, name: str, hint: int) -> torch.SymInt:
    symbol = environment.create_symbol(hint, ConstantSource(name), DimDynamic.DYNAMIC)
    return environment.create_symintnode(symbol, hint=hint)


def _without_layout_guards(lengths: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    """Lets one trace serve these lengths at 1 too, as a decoder's first token needs.

    PyTorch's C++ asks whether each size is 1 to work out strides, on which no value depends.
    Questions from Python, and so all of the model's own, name no file and still add guards.
    """
    guard_bool = SymNode.guard_bool
    answers = {
        relation(length.node.expr, 1): relation is sympy.Ne
        for length in lengths
        for relation in (sympy.Eq, sympy.Ne)
    }

    def answer(node: SymNode, file: str, line: int) -> bool:
        if file and node.expr in answers:
            return answers[node.expr]
        return bool(guard_bool(node, file, line))

    return mock.patch.object(SymNode, "guard_bool", answer)


def trace(model: Any, form: Form, hints: Mapping[str, int]) -> StepTrace:
    """`hints` are the symbols' values where the model asks for them."""
    tensors, shapes, slots = named_tensors(model), input_shapes(form), list[Slot]()
    names = sorted({size for shape in shapes.values() for size in shape if isinstance(size, str)})

    def step(weights: Sequence[Tensor], inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        replaced = dict(zip(map(id, tensors.values()), weights, strict=True))
        logits = _call(with_tensors(model, replaced), form, inputs, slots)
        return logits, logits.logsumexp(-1)

    with contextlib.ExitStack() as stack:
        for context in (
            tracing(model),
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.no_grad(),
            from_one(),
        ):
            stack.enter_context(context)
        environment = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        sizes = {name: _symbol(environment, name, hints[name]) for name in names}
        for name in {"b", "q"} & {*names}:
            torch._check(sizes[name] >= 2)
        torch._check(sizes["t"] >= sizes.get("q", 1) + max(form.windows, default=0))
        lengths = [sizes[name] for name in {"s", "t"} & {*names} if hints[name] > 1]
        stack.enter_context(_without_layout_guards(lengths))
        device, real = model.device, activation_type(next(model.parameters()))
        with FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True):
            weights = [
                torch.empty(x.shape, dtype=activation_type(x), device=x.device)
                for x in tensors.values()
            ]
            inputs = {
                name: torch.empty(
                    [sizes.get(str(size), size) for size in shape],
                    dtype=real if name == "encoder_states" else torch.int64,
                    device=device,
                )
                for name, shape in shapes.items()
            }
            with whole_ops_kept() as table, _compiling_state_context(), enable_python_dispatcher():
                traced = make_fx(step, table)(weights, inputs)
                if not drop_writes(traced):
                    traced = make_fx(torch.func.functionalize(traced), table)(weights, inputs)
            if not drop_writes(traced):
                raise Error("it changes its own tensors or its inputs")
        extents = [_symbol(environment, name, 2) for name in ("rows", "capacity")]
        mlir, used = _convert(traced, tensors, list(shapes), slots, extents)
        guard = environment.produce_guards_expression(list(sizes.values()), ignore_static=False)
    return StepTrace(mlir, used, shapes, slots, names, guard or "True")


def _convert(
    traced: GraphModule,
    tensors: Mapping[str, Tensor],
    inputs: Sequence[str],
    slots: Sequence[Slot],
    extents: Sequence[torch.SymInt],
) -> tuple[str, list[str]]:
    """Also gives the names of the tensors that the function uses."""
    traced.graph.eliminate_dead_code()
    graph, values, arguments = Graph(), dict[Node, Any](), dict[str, Value]()
    placeholders = traced.graph.find_nodes(op="placeholder")
    for name, node in zip([*tensors, *inputs], placeholders, strict=True):
        if node.users or name in inputs:
            example = node.meta["val"]
            arguments[name] = graph.new_value(example.shape, tensors.get(name, example).dtype)
            values[node] = arguments[name].to(example.dtype)
    used = [name for name in arguments if name in tensors]
    rows, capacity = extents
    cache = [
        graph.new_value((rows, slot.heads, capacity, slot.width), getattr(torch, slot.dtype))
        for slot in slots
    ]
    arguments |= {slot_name(i, slots): value for i, value in enumerate(cache)}

    for node in traced.graph.nodes:
        try:
            if node.target is torch.ops.gemmsmith.append.default:
                values[node] = lower_append(node, values.__getitem__, cache)
            elif node.op == "get_attr":
                if any(u.target is not torch.ops.aten.lift_fresh_copy.default for u in node.users):
                    raise Error("it reads a tensor that none of its modules holds")
                values[node] = graph.constant(getattr(traced, node.target))
            elif node.op == "call_function":
                values[node] = lower(graph, node, values.__getitem__)
        except NotImplementedError as error:
            raise refusal(node, error) from None
    results = torch.fx.node.map_arg(traced.graph.output_node().args[0], values.__getitem__)
    return graph.finish(arguments, [*results, *cache]), used
