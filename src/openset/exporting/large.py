"""Protobuf holds at most 2 GB, so a larger network's weights go to a file beside the graph."""

import hashlib
import io
from collections.abc import Sequence
from typing import IO

import onnx

MAX_EMBEDDED = 1_900_000_000  # bytes
_SMALL = 1024  # shapes and their like must stay in the graph
_PAGE = 65536  # ONNX Runtime maps the file, at offsets that are multiples of this


def move_weights_out(graph: onnx.ModelProto, out: IO[bytes], name: str) -> list[onnx.TensorProto]:
    """Returns references to them. Until `put_back`, the graph takes them as inputs."""
    references, kept = [], []
    for tensor in graph.graph.initializer:
        if len(content := tensor.raw_data) < _SMALL:
            kept.append(tensor)
            continue
        out.write(bytes(-out.tell() % _PAGE))
        reference = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        reference.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": name, "offset": out.tell(), "length": len(content)}.items():
            reference.external_data.add(key=key, value=str(value))
        out.write(content)
        references.append(reference)
        as_input = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        graph.graph.input.append(as_input)
    del graph.graph.initializer[:]
    graph.graph.initializer.extend(kept)
    return references


def put_back(graph: onnx.ModelProto, references: Sequence[onnx.TensorProto]) -> None:
    names = {reference.name for reference in references}
    inputs = [one for one in graph.graph.input if one.name not in names]
    del graph.graph.input[:]
    graph.graph.input.extend(inputs)
    graph.graph.initializer.extend(references)


def describe(file: io.BufferedRandom, name: str) -> dict[str, str]:
    """For the metadata."""
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256")
    return {"weights_file": name, "weights_sha256": digest.hexdigest()}
