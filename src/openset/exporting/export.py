"""`export`: writes the ONNX file, once its verdicts have been checked."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from openset.errors import OpenSetError
from openset.exporting.runner import OUTPUTS, open_session, require_packages
from openset.model.classifier import OpenSetClassifier
from openset.model.opening import load_classifier
from openset.outputs import check_output_file
from openset.runtime.files import StrPath, atomic_write
from openset.runtime.messages import log
from openset.stages.pipeline import Verdicts

_CHECKED_ROWS = 200
_CHECKED_INPUTS = 5
_TOLERANCE = 0.02


def export(
    model: OpenSetClassifier | StrPath,
    output: StrPath,
    *,
    int8: bool = False,
    data: Any = None,
    data_root: StrPath = "data",
    force: bool = False,
) -> dict[str, float | None]:
    """Write the whole model as ONNX. Returns the file's size and, for `int8`, what changed."""
    if Path(output).suffix.lower() != ".onnx":
        raise OpenSetError(f"the export goes to a .onnx file, not {output}")
    if int8 != (data is not None):
        raise OpenSetError("--int8 and --data DATA go together: quantising moves the threshold")
    check_output_file(Path(output), force=force, inputs=[model, data])
    require_packages("onnx", "onnxruntime", "onnxscript")
    from openset.exporting import graphs
    from openset.exporting.int8 import to_int8

    model = deepcopy(load_classifier(model, device="cpu")).cpu().eval()
    if int8 and not model.encoder.has_network:
        raise OpenSetError("--int8 quantises a backbone, and this model has none")
    metadata, name = model.modality.export_metadata(), model.modality.input_name
    log.info("Tracing the model.")
    encoder, values = graphs.encoder_graph(model), model.encoder.made_up_values(_CHECKED_INPUTS)
    with torch.no_grad():
        embeddings = model.encoder.embed_values(values)
    changes: dict[str, float | None] = {}
    if data is not None:
        model, encoder, changes = to_int8(model, encoder, data, Path(data_root))
        session = open_session(encoder.SerializeToString())
        embeddings = torch.from_numpy(session.run(None, {name: values.numpy()})[0])
    pipeline = graphs.pipeline_graph(model.pipeline)
    content = graphs.join(encoder, pipeline, model, metadata)

    # Stored embeddings, and blends of them, fall on both sides of the threshold.
    rows = model.stored.embeddings[:: max(1, len(model.stored) // _CHECKED_ROWS)]
    rows = torch.cat([rows, 0.6 * rows + 0.4 * rows.flip(0)])
    judge = open_session(pipeline.SerializeToString())
    _check(judge.run(OUTPUTS, {graphs.EMBEDDING: rows.numpy()}), model.pipeline.judge(rows))
    whole = open_session(content)
    for count in (1, _CHECKED_INPUTS):
        outputs = whole.run(OUTPUTS, {name: values[:count].numpy()})
        _check(outputs, model.pipeline.judge(embeddings[:count]))

    with atomic_write(Path(output)) as out:
        out.write(content)
    log.info("Checked the verdicts against torch, and saved %s.", output)
    return {"megabytes": len(content) / 1e6, **changes}


def _check(outputs: Sequence[Any], expected: Verdicts) -> None:
    """Rounding may tip only an input that is on the edge, so nearly all verdicts must agree."""
    actual = Verdicts(*map(torch.from_numpy, outputs[: len(expected)]))
    close = torch.isclose(actual.score, expected.score, rtol=_TOLERANCE, atol=_TOLERANCE)
    same = close & (actual.nearest == expected.nearest)
    same &= actual.rejected_by == expected.rejected_by
    if (wrong := int((~same).sum())) > _TOLERANCE * len(same):
        checks = f"{wrong} of {len(same)} checks; nothing was written"
        raise OpenSetError(f"the export disagrees with the torch model on {checks}")
