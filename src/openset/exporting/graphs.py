"""The two halves of a model as ONNX graphs, and the file that joins them."""

from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder
from openset.engine.onnx_runtime import EMBEDDING
from openset.errors import OpenSetError
from openset.exporting.large import put_back
from openset.exporting.runner import OUTPUTS, checksum_entry
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import silenced
from openset.stages.pipeline import Pipeline

PIPELINE_INPUT = "judged_embedding"
_OPSET = 20
_EXAMPLE_BATCH = 3  # the exporter would take a batch of one for a constant


class _Embed(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, values: Tensor) -> Tensor:
        return self.encoder.embed_values(values)


class _Judge(nn.Module):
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
    return _trace(_Judge(pipeline), example, PIPELINE_INPUT, OUTPUTS)


def join(
    encoder: onnx.ModelProto,
    pipeline: onnx.ModelProto,
    metadata: dict[str, str],
    outside: Sequence[onnx.TensorProto] = (),
) -> bytes:
    """`outside` are the encoder's weights that lie in a file of their own."""
    # The exporter numbers the values of each graph from the start. The encoder keeps its names,
    # since it may hold loops, which some versions of onnx rename wrongly.
    pipeline = onnx.compose.add_prefix(
        pipeline, "judge/", rename_inputs=False, rename_outputs=False
    )
    encoder.ir_version = pipeline.ir_version
    whole = onnx.compose.merge_models(encoder, pipeline, [(EMBEDDING, PIPELINE_INPUT)])
    whole.graph.output.extend(encoder.graph.output)
    put_back(whole, outside)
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
    """They hold stack traces, with the paths of this machine."""
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _remove_notes(attribute.g)
