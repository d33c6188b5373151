"""Zeroes the rows of padded tokens in a module's results, so that the compiler can skip them."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmsmith._torch.sizes import is_static, same

MASK = "attention_mask"


def has_a_row_per_token(result: Any, mask_shape: Sequence[Any]) -> bool:
    """Only a symbol can show that: a decoder's length may equal its encoder's by chance."""
    return bool(
        len(mask_shape) == 2
        and len(result.shape) == 3
        and result.dtype.is_floating_point
        and not is_static(mask_shape[1:])
        and same(result.shape[1], mask_shape[1])
    )


def zero_padded_rows(graph: torch.fx.Graph, positional: Sequence[str]) -> None:
    """For Dynamo's graph, while only the model's own ops have said which sizes are equal."""
    sources = [f"['{MASK}']", *(f"L['args'][{i}]" for i, n in enumerate(positional) if n == MASK)]
    inputs = graph.find_nodes(op="placeholder")
    masks = [node for node in inputs if node._dynamo_source.name.endswith(tuple(sources))]
    if len(masks) != 1 or not isinstance(mask := masks[0].meta["example_value"], torch.Tensor):
        return
    output = graph.output_node()
    for node in output.all_input_nodes:
        result = node.meta.get("example_value")
        is_rows = isinstance(result, torch.Tensor) and has_a_row_per_token(result, mask.shape)
        if is_rows and result.shape[0] == mask.shape[0]:
            with graph.inserting_before(output):
                column = graph.call_function(torch.unsqueeze, (masks[0], -1))
                kept = graph.call_function(torch.ne, (column, 0))
                zeroed = graph.call_function(torch.where, (kept, node, 0))
            zeroed.meta["example_value"] = result
            output.replace_input_with(node, zeroed)
