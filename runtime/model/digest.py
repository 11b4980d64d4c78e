"""A digest of what an ONNX graph computes.

Each tensor is hashed from its operator, attributes and inputs. So the digest does not depend on the exporter's name
and version, on the names or order of nodes, or on whether a constant is a node or an initializer.
The base install has no `onnx`, so messages are read by the field numbers of onnx.proto.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

MODEL_GRAPH, MODEL_OPSETS, MODEL_FUNCTIONS = 7, 8, 25
GRAPH_NODES, GRAPH_INITIALIZERS, GRAPH_INPUTS, GRAPH_OUTPUTS = 1, 5, 11, 12
NODE_INPUTS, NODE_OUTPUTS, NODE_OPERATOR, NODE_ATTRIBUTES, NODE_DOMAIN = 1, 2, 4, 5, 7
ATTRIBUTE_TENSOR, ATTRIBUTE_GRAPH = 5, 6
TENSOR_NAME = 8
VALUE_NAME = 1
DIGEST_LENGTH = 24

Message = dict[int, list[Any]]


@lru_cache(256)
def graph_digest(model: bytes) -> str | None:
    """None if `model` is no ONNX model."""
    try:
        fields = _read(model)
        (graph,) = fields[MODEL_GRAPH]
        return _hash(fields[MODEL_OPSETS], fields[MODEL_FUNCTIONS], _hash_graph(graph, {}))[:DIGEST_LENGTH]
    except (DecodeError, KeyError, IndexError, TypeError, ValueError, RecursionError):
        return None


def _read(data: bytes) -> Message:
    message: Message = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        message[field.field_number].append(field.data)
    return message


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _hash_graph(data: bytes, outer: Mapping[bytes, str]) -> str:
    """A branch of an `If` also sees the tensors of the `outer` graph."""
    graph = _read(data)
    tensors = {**outer, b"": "left out"}
    tensors |= {_read(value)[VALUE_NAME][0]: _hash(value) for value in graph[GRAPH_INPUTS]}
    tensors |= {_read(value)[TENSOR_NAME][0]: _hash_constant(value) for value in graph[GRAPH_INITIALIZERS]}
    for node in map(_read, graph[GRAPH_NODES]):
        inputs, attributes = [tensors[name] for name in node[NODE_INPUTS]], [*map(_read, node[NODE_ATTRIBUTES])]
        operator = b"".join(node[NODE_DOMAIN] + node[NODE_OPERATOR])
        if operator == b"Identity":
            results = inputs
        elif operator == b"Constant" and ATTRIBUTE_TENSOR in attributes[0]:
            results = [_hash_constant(attributes[0][ATTRIBUTE_TENSOR][0])]
        else:
            settings = sorted(_hash_attribute(attribute, tensors) for attribute in attributes)
            count = len(node[NODE_OUTPUTS])
            results = [_hash(operator, settings, inputs, index, count) for index in range(count)]
        tensors.update(zip(node[NODE_OUTPUTS], results))
    return _hash(graph[GRAPH_INPUTS], [tensors[_read(value)[VALUE_NAME][0]] for value in graph[GRAPH_OUTPUTS]])


def _hash_constant(tensor: bytes) -> str:
    return _hash(sorted(field for field in _read(tensor).items() if field[0] != TENSOR_NAME))


def _hash_attribute(attribute: Message, tensors: Mapping[bytes, str]) -> str:
    branches = [_hash_graph(graph, tensors) for graph in attribute.pop(ATTRIBUTE_GRAPH, [])]
    constants = [_hash_constant(tensor) for tensor in attribute.pop(ATTRIBUTE_TENSOR, [])]
    return _hash(sorted(attribute.items()), branches, constants)
