"""Removes the `If` that torch exports for `squeeze(axis)` when it cannot tell the axis's size.

One branch squeezes and the other does not, and TensorRT 10.3 refuses branches that differ in rank. Stored bundles hold
such nodes, always for a batch of one. Were the size another, the `Squeeze` that is left would fail to build.
"""

from __future__ import annotations

import onnx


def without_squeeze_branches(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` that always takes the squeezing branch. Any other `If` stays."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    nodes = [replacement for node in model.graph.node for replacement in _inlined(node)]
    if any(node.op_type == "If" for node in nodes):  # its branches read tensors that are not among its inputs
        kept = nodes
    else:
        kept = _needed(nodes, {output.name for output in model.graph.output})
    del result.graph.node[:]
    result.graph.node.extend(kept)
    return result


def _inlined(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    if node.op_type != "If":
        return [node]
    branches = {attribute.name: attribute.g for attribute in node.attribute}
    squeezing, other = branches["then_branch"], branches["else_branch"]
    kinds = [[step.op_type for step in branch.node] for branch in (squeezing, other)]
    if kinds != [["Constant", "Squeeze"], ["Identity"]]:
        return [node]
    axes, squeeze = squeezing.node
    return [axes, onnx.helper.make_node("Squeeze", squeeze.input, node.output, squeeze.name)]


def _needed(nodes: list[onnx.NodeProto], outputs: set[str]) -> list[onnx.NodeProto]:
    """Without the nodes that only computed a condition."""
    wanted, needed = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            needed.append(node)
    return needed[::-1]
