"""Static int8 for the backbone. Dynamic int8 would make a score depend on the rest of its batch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from openset.data.sample import Array
from openset.runtime.messages import silenced


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, pixels: Array) -> None:
        self._feeds: Iterator[dict[str, Array]] = ({name: one[None]} for one in pixels)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(encoder: onnx.ModelProto, pixels: Array) -> onnx.ModelProto:
    """`pixels` set the range of each layer's input."""
    with tempfile.TemporaryDirectory() as folder, silenced("root", all_warnings=True):
        source, target = Path(folder) / "float.onnx", Path(folder) / "int8.onnx"
        onnx.save(encoder, source)
        quantization.quantize_static(
            source,
            target,
            _Images(encoder.graph.input[0].name, pixels),
            nodes_to_quantize=_heavy_layers(encoder),
            op_types_to_quantize=["Conv", "MatMul"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Full-range weights overflow the 16-bit sums of x86 processors without VNNI.
            reduce_range=True,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
                "CalibMovingAverage": True,
            },
        )
        return onnx.load(target)


def _heavy_layers(encoder: onnx.ModelProto) -> list[str]:
    """Matrix products with weights or, in a network that has none, the dense convolutions."""
    weights = {tensor.name for tensor in encoder.graph.initializer}

    def is_dense(node: Any) -> bool:
        return all(attribute.i == 1 for attribute in node.attribute if attribute.name == "group")

    nodes = encoder.graph.node
    products = [n.name for n in nodes if n.op_type == "MatMul" and n.input[1] in weights]
    return products or [n.name for n in nodes if n.op_type == "Conv" and is_dense(n)]
