"""`export`: writes the ONNX file, once its verdicts have been checked."""

import json
import shutil
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from openset.engine.onnx_runtime import open_session
from openset.engine.torch_runtime import TorchRuntime
from openset.errors import OpenSetError
from openset.exporting.metadata import (
    CONTENTS,
    ExportFigures,
    as_json,
    describe_contents,
    metadata_of,
)
from openset.exporting.runner import OUTPUTS, require_packages
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.outputs import check_output_file, starts_with
from openset.runtime.files import StrPath, atomic_write, checksum_of, writing
from openset.runtime.messages import listing, log
from openset.stages.pipeline import Verdicts

_CHECKED_ROWS = 200
_CHECKED_INPUTS = 5
_TOLERANCE = 0.02
_is_own_json = starts_with('{\n "openset_format": ')


def export(
    model: OpenSetClassifier | StrPath,
    output: StrPath,
    *,
    with_examples: bool = False,
    int8: bool = False,
    data: Any = None,
    data_root: StrPath = "data",
    force: bool = False,
) -> ExportFigures:
    """Write the whole model as one ONNX file, after checking its verdicts against torch.

    Args:
        model: A model, or its `.ckpt` file.
        output: The `.onnx` file. Its metadata is repeated in `OUTPUT.json`.
        with_examples: Add the record of examples, which `evaluate` needs: each example's hash and
            fingerprint, and up to 4,000 embeddings or rows.
        int8: Quantise the backbone, and set the threshold again on `data`.
        data: The training data, or new images of the known classes, as for `train`.
        data_root, force: As for `evaluate`.

    Returns:
        The size in `megabytes` and, with `int8`, what quantising changed.

    Example:
        >>> openset.export("model.ckpt", "model.onnx", int8=True, data="photos/")
    """
    if Path(output).suffix.lower() != ".onnx":
        raise OpenSetError(f"the export goes to a .onnx file, not {output}")
    if int8 != (data is not None):
        raise OpenSetError("--int8 and --data DATA go together: quantising moves the threshold")
    check_output_file(Path(output), force=force, inputs=(inputs := [model, data]))
    notes = Path(f"{output}.json")
    check_output_file(notes, force=force, inputs=inputs, is_own=_is_own_json)
    require_packages("onnx", "onnxruntime", "onnxscript")
    from openset.exporting import graphs
    from openset.exporting.int8 import to_int8

    model = deepcopy(load_classifier(model, device="cpu")).cpu().eval()
    if int8 and not model.encoder.has_network:
        raise OpenSetError("--int8 quantises a backbone, and this model has none")
    # The export computes in float32, and is checked against the same.
    in_float32 = model.config.model_copy(update={"precision": "float32"})
    model.runtime = TorchRuntime(model.encoder, in_float32)
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    side_file = Path(f"{output}.data") if size > graphs.MAX_EMBEDDED else None
    if side_file and int8:
        raise OpenSetError("--int8 takes a model of under 2 GB")
    if side_file:
        check_output_file(side_file, force=force, inputs=inputs)
    name = model.encoder.input_name
    log.info("Tracing the model.")
    encoder, values = graphs.encoder_graph(model), model.encoder.made_up_values(_CHECKED_INPUTS)
    with torch.no_grad():
        embeddings = model.encoder.embed_values(values)
    changes: ExportFigures = {}
    if data is not None:
        model, encoder, changes = to_int8(model, encoder, data, Path(data_root))
        session = open_session(encoder.SerializeToString())
        embeddings = torch.from_numpy(session.run(None, {name: values.numpy()})[0])
    pipeline = graphs.pipeline_graph(model.pipeline)
    metadata = metadata_of(model, with_examples=with_examples)

    # Stored embeddings, and blends of them, fall on both sides of the threshold.
    rows = model.stored.embeddings[:: max(1, len(model.stored) // _CHECKED_ROWS)]
    rows = torch.cat([rows, 0.6 * rows + 0.4 * rows.flip(0)])
    session = open_session(pipeline.SerializeToString())
    outputs = session.run(OUTPUTS, {graphs.PIPELINE_INPUT: rows.numpy()})
    _check(outputs, model.pipeline.predict(rows))
    with TemporaryDirectory() as folder:
        outside, draft, written = [], Path(folder) / Path(output).name, [Path(output)]
        if side_file:
            with writing(weights := draft.with_name(side_file.name)), weights.open("wb") as file:
                outside = graphs.move_weights_out(encoder, file, side_file.name)
            metadata |= {"weights_file": side_file.name, "weights_sha256": checksum_of(weights)}
            written.insert(0, side_file)
        with writing(draft):
            draft.write_bytes(graphs.join(encoder, pipeline, metadata, outside))
        for count in (1, _CHECKED_INPUTS):
            outputs = open_session(draft).run(OUTPUTS, {name: values[:count].numpy()})
            _check(outputs, model.pipeline.predict(embeddings[:count]))
        for path in written:
            with draft.with_name(path.name).open("rb") as checked, atomic_write(path) as out:
                shutil.copyfileobj(checked, out)
    with atomic_write(notes, text=True) as out:
        out.write(as_json(metadata))
    log.info("Checked the verdicts against torch, and saved %s.", listing([*written, notes]))
    for line in describe_contents(json.loads(metadata[CONTENTS]), model):
        log.info("%s", line)
    return {"megabytes": sum(path.stat().st_size for path in written) / 1e6, **changes}


def _check(outputs: Sequence[Any], expected: Verdicts) -> None:
    """Rounding changes only a verdict at the threshold, so nearly all verdicts must agree."""
    actual = Verdicts(*map(torch.from_numpy, outputs[: len(expected)]))
    close = torch.isclose(actual.score, expected.score, rtol=_TOLERANCE, atol=_TOLERANCE)
    same = close & (actual.nearest == expected.nearest)
    same &= actual.rejected_by == expected.rejected_by
    if (wrong := int((~same).sum())) > _TOLERANCE * len(same):
        checks = f"{wrong} of {len(same)} checks; nothing was written"
        raise OpenSetError(f"the export disagrees with the torch model on {checks}")
