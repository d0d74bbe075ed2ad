"""Updates in place. Most, as `x += y` and `relu_`, change a tensor that nothing else sees, and are plain operators.

Tracing the graph again removes any update, but takes three times as long as exporting it did.
"""

from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

OPERATORS = {f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}


def is_update(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def out_of_place(target: Any) -> Any:
    """The operator that takes the same arguments and gives the new value, or None."""
    if not is_update(target) or torch.Tag.nondeterministic_seeded in target.tags:
        return None
    name = target._schema.name.removeprefix("aten::")
    packet = getattr(torch.ops.aten, OPERATORS.get(name, name.removesuffix("_")), None)
    wanted = [(each.name, str(each.type)) for each in target._schema.arguments]
    for overload in (getattr(packet, name) for name in packet.overloads()) if packet else ():
        if not is_update(overload) and [(each.name, str(each.type)) for each in overload._schema.arguments] == wanted:
            return overload
    return None


def storages(node: Node) -> set[int]:
    tensors = [leaf for leaf in pytree.tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return {tensor.untyped_storage()._cdata for tensor in tensors}


def needs_retracing(graph: Graph) -> bool:
    """Whether an update shows through another tensor, or a part has a graph of its own, as `no_grad` makes."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    sharers: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return True
        if is_update(node.target) and node.target is not torch.ops.aten.detach_.default:
            if not out_of_place(node.target):
                return True
            for other in (other for storage in storages(node.all_input_nodes[0]) for other in sharers[storage]):
                if other.op == "placeholder" or any(places[user] > places[node] for user in other.users):
                    return True
        for storage in storages(node):
            sharers[storage].append(node)
    return False
