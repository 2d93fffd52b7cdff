"""The two halves of a model as ONNX graphs, and the file that joins them."""

from collections.abc import Sequence
from typing import IO

import onnx
import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder
from openset.engine.onnx_runtime import EMBEDDING
from openset.errors import OpenSetError
from openset.exporting.runner import OUTPUTS, checksum_entry
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import silenced
from openset.stages.pipeline import Pipeline

PIPELINE_INPUT = "pipeline_input"
_OPSET = 20
_EXAMPLE_BATCH = 3  # the exporter would take a batch of one for a constant
MAX_EMBEDDED = 1_900_000_000  # bytes; protobuf holds 2 GB, so more go to a file beside the graph
_SMALL = 1024  # shapes and their like must stay in the graph
_PAGE = 65536  # ONNX Runtime maps the file, at offsets that are multiples of this


class _Embed(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, values: Tensor) -> Tensor:
        return self.encoder.embed_values(values)


class _Decide(nn.Module):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        scores = self.pipeline.scores(embeddings)
        filter_p_value = self.pipeline.calibration(scores.filter)
        return *self.pipeline.decide(scores), filter_p_value, scores.caught


def encoder_graph(model: OpenSetClassifier) -> onnx.ModelProto:
    # Some versions of torch export a pooling in channels-last as a loop, which cannot be quantised.
    model.encoder.use_plain_layout()
    example = model.encoder.made_up_values(_EXAMPLE_BATCH)
    return _trace(_Embed(model.encoder), example, model.encoder.input_name, [EMBEDDING])


def pipeline_graph(pipeline: Pipeline) -> onnx.ModelProto:
    example = torch.ones(_EXAMPLE_BATCH, pipeline.task.n_features)
    return _trace(_Decide(pipeline), example, PIPELINE_INPUT, OUTPUTS)


def join(
    encoder: onnx.ModelProto,
    pipeline: onnx.ModelProto,
    metadata: dict[str, str],
    outside: Sequence[onnx.TensorProto],
) -> bytes:
    """The content of the file. `outside` is the result of `move_weights_out`."""
    # The exporter numbers the values of each graph from the start. The encoder keeps its names,
    # since it may hold loops, which some versions of onnx rename wrongly.
    pipeline = onnx.compose.add_prefix(
        pipeline, "pipeline/", rename_inputs=False, rename_outputs=False
    )
    encoder.ir_version = pipeline.ir_version
    whole = onnx.compose.merge_models(encoder, pipeline, [(EMBEDDING, PIPELINE_INPUT)])
    whole.graph.output.extend(encoder.graph.output)
    moved = {reference.name for reference in outside}
    inputs = [one for one in whole.graph.input if one.name not in moved]
    del whole.graph.input[:]
    whole.graph.input.extend(inputs)
    whole.graph.initializer.extend(outside)
    onnx.helper.set_model_props(whole, metadata)
    content = bytes(whole.SerializeToString())
    return content + checksum_entry(content)


def _trace(
    module: nn.Module, example: Tensor, name: str, outputs: Sequence[str]
) -> onnx.ModelProto:
    try:
        with silenced("torch.onnx", "torch.export", "onnxscript", "onnx_ir", all_warnings=True):
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=list(outputs),
                dynamic_shapes=[{0: "batch"}],
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OpenSetError(f"this model has a step that ONNX cannot hold: {cause}") from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    _remove_notes(graph.graph)
    return graph


def _remove_notes(graph: onnx.GraphProto) -> None:
    """The exporter's notes hold stack traces, with the paths of this machine."""
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _remove_notes(attribute.g)


def move_weights_out(graph: onnx.ModelProto, out: IO[bytes], name: str) -> list[onnx.TensorProto]:
    """Writes the weights to `out`, and returns references. Until `join`, they are graph inputs."""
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
