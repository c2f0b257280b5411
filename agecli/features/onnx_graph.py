"""Validation of untrusted ONNX graphs.

A graph can name other files (external tensors, execution provider contexts), call operators that
are not part of the standard, and loop without bound. Graphs that pass `sanitize_network` do none of
these: they are a fixed sequence of standard tensor operators over the weights that they contain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from agecli.errors import AgecliError
from agecli.limits import MAX_MODEL_BYTES

MAX_NETWORK_BYTES = MAX_MODEL_BYTES * 4 // 5  # the model also holds the learned arrays
_STANDARD_DOMAINS = ("", "ai.onnx")
_LOOP_OPERATORS = ("Loop", "Scan", "SequenceMap")
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True)
class InputType:
    """The dtype and the four dimensions of a network's input; None for a dynamic dimension."""

    dtype: np.dtype
    shape: tuple[int | None, ...]


def read_network(path: Path, output_name: str | None) -> bytes:
    """Return the graph in `path` with its weights embedded and `output_name` as its only output.

    External weights are read here, once, from the file's own directory.
    """
    if not path.is_file():
        raise AgecliError("no such file")
    _check_size(path.stat().st_size)
    model = _parse_model(path.read_bytes())
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except (OSError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise AgecliError(f"its weights or functions cannot be loaded: {error}") from error
    _check_size(sum(len(tensor.raw_data) for tensor in model.graph.initializer))
    _select_output(model.graph, output_name)
    return sanitize_network(model.SerializeToString())


def sanitize_network(content: bytes) -> bytes:
    """Return the graph `content` with only the fields that were checked; raise if it is unsafe."""
    model = _parse_model(content)
    model.DiscardUnknownFields()
    model.ClearField("metadata_props")  # ONNX Runtime can read session options from these
    if model.functions:
        raise AgecliError("the network defines its own functions, which agecli does not run")
    for message in _iter_messages(model):
        if isinstance(message, onnx.TensorProto):
            if message.external_data or message.data_location != onnx.TensorProto.DEFAULT:
                raise AgecliError(
                    f"the network's tensor {message.name!r} refers to another file, "
                    "which agecli does not read"
                )
        elif isinstance(message, onnx.NodeProto):
            _check_operator(message)
    return model.SerializeToString()


def inspect_network(content: bytes) -> InputType:
    """Return the type of the graph's only input."""
    graph = _parse_model(content).graph
    weight_names = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weight_names]
    if len(inputs) != 1:
        raise AgecliError(f"the network must have 1 input, got {[value.name for value in inputs]}")
    tensor_type = inputs[0].type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim)
    if len(shape) != 4 or tensor_type.elem_type not in _FLOAT_TYPES:
        raise AgecliError(
            "the network's input must be a float tensor of shape (n, c, h, w) or (n, h, w, c), "
            f"got {onnx.helper.printable_type(inputs[0].type)} of shape {shape}"
        )
    return InputType(onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type), shape)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_NETWORK_BYTES:
        raise AgecliError(
            f"the network must be at most {MAX_NETWORK_BYTES // 10**6:,} MB, "
            f"got {byte_count // 10**6:,} MB"
        )


def _parse_model(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise AgecliError("the network is not in ONNX format") from error
    if not model.graph.node:
        raise AgecliError("the network is not in ONNX format, or has no operators")
    return model


def _select_output(graph: onnx.GraphProto, name: str | None) -> None:
    output_names = [value.name for value in graph.output]
    if name is None:
        if len(output_names) != 1:
            raise AgecliError(
                f"the network has the outputs {output_names}; select one with --output"
            )
        return
    tensor_names = [output for node in graph.node for output in node.output]
    if name not in tensor_names:
        raise AgecliError(
            f"--output must name a tensor of the network, got {name!r}; "
            f"the last ones are {', '.join(tensor_names[-8:])}"
        )
    del graph.output[:]
    graph.output.add(name=name)


def _check_operator(node: onnx.NodeProto) -> None:
    if node.domain not in _STANDARD_DOMAINS or not onnx.defs.has(node.op_type):
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        raise AgecliError(
            f"the network must use standard ONNX operators only, got {name}; "
            "export it without custom operators or runtime optimizations"
        )
    if node.op_type in _LOOP_OPERATORS:
        raise AgecliError(f"the network must not contain loops, got the operator {node.op_type}")


def _iter_messages(message: Message) -> Iterator[Message]:
    """Yield `message` and every message nested in it, such as subgraphs and their tensors."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iter_messages(child)
