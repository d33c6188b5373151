"""Takes the ops that write in place out of a traced graph, where that is simple."""

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node


def _is_view(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return bool(node.target.is_view)
    return node.op != "call_function" or isinstance(node.meta.get("val"), Tensor)


def drop_writes(traced: GraphModule) -> bool:
    """Replaces each op that writes in place by one that does not, unless another tensor would see.

    Functionalizing does this for any graph, but is slow, and adds guards that no size is 1.
    """
    replacements = {}
    for node in traced.graph.nodes:
        if isinstance(op := node.target, OpOverload) and op._schema.is_mutable:
            name, written = op.overloadpacket.__name__, node.args[0]
            pure = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
            if not name.endswith("_") or pure is None or pure.is_view:
                return False
            if any(map(_is_view, (written, *written.users))):
                return False
            replacements[node] = pure
    for node, pure in replacements.items():
        node.target = pure
    return True
