"""What leaves with an export, and what still works without the rest."""

import base64
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx.numpy_helper import to_array

import openset
from openset import OpenSetError
from openset.loading import load_evaluable

RELEASED = Path(__file__).with_name("released")


def table(count, seed, kinds=("a", "b")):
    rng, kind = np.random.default_rng(seed), np.tile(kinds, count // len(kinds))
    columns = {f"x{i}": rng.normal(4 * (kind == "b") - 6 * (kind == "secret")) for i in range(3)}
    return pd.DataFrame(columns).assign(kind=kind)


def packed(path):
    return base64.b64decode(openset.load(path).metadata["openset_record"])


def example_sized_tensors(path, count):
    shapes = (to_array(tensor).shape for tensor in onnx.load(path).graph.initializer)
    return [shape for shape in shapes if len(shape) == 2 and count in shape]


@pytest.fixture(scope="module")
def lean(tmp_path_factory):
    data, path = table(150, 0, ("a", "b", "secret")), tmp_path_factory.mktemp("lean") / "m.onnx"
    model = openset.train(data, label="kind", known=["a", "b"])
    openset.export(model, path)
    return model, path


def test_by_default_it_has_no_record_of_examples(lean):
    model, path = lean
    content = packed(path)
    record = torch.load(io.BytesIO(content), weights_only=True)["openset"]
    assert not any(column.numel() for column in record["examples"].values())
    for private in (model.examples.hashes[0, 0], model.stored.embeddings[0]):
        assert private.numpy().tobytes() not in content + path.read_bytes()
    assert b"secret" not in content + path.read_bytes()


def test_it_says_which_rows_its_graph_holds(lean, tmp_path, caplog):
    model, path = lean
    count, contents = len(model.stored), json.loads(Path(f"{path}.json").read_text())["contents"]
    references = {"knn head": count, "lof filter": count}
    assert contents == {"examples": 0, "embeddings": 0, "references": references}
    assert example_sized_tensors(path, count)

    caplog.set_level("INFO", "openset")
    advised = openset.train(table(74, 0), label="kind", head="softmax", filter="cluster")
    openset.export(advised, tmp_path / "m.onnx")
    assert "no record of the examples" in caplog.text
    assert "the graph holds" not in caplog.text
    assert not example_sized_tensors(tmp_path / "m.onnx", 74)


def test_what_needs_the_examples_names_the_flag(lean):
    model, path = lean
    for models in ({"model": path}, {"model": model, "against": path}):
        with pytest.raises(OpenSetError, match="--with-examples"):
            openset.evaluate(data=table(20, 1), **models)
    with pytest.raises(OpenSetError, match="--with-examples"):
        _ = load_evaluable(path).real_examples


def test_drift_needs_no_examples(lean):
    model, path = lean
    for stream, drifted in ((table(200, 1), False), (table(200, 1, ("a", "secret")), True)):
        ours, theirs = openset.drift(path, stream), openset.drift(model, stream)
        assert (ours.drifted, ours.lines, ours.cause) == (drifted, theirs.lines, theirs.cause)


def test_an_export_of_format_2_opens_whole():
    path = RELEASED / "format-2-table.onnx"
    rows = {"length": [10, 16, 40, None, 10], "width": [5, 5, 5, None, 5], "site": [*"NSNSE"]}
    for model in map(openset.load, (path, RELEASED / "format-3-table.ckpt")):
        predictions = model.predict(rows)
        assert (model.id, [p.label for p in predictions]) == (
            "025e65630e48",
            ["a", "b", None, "b", None],
        )
        scores = [0.32482, 0.07358, 34.1608, 2.37189, 28.0135]
        assert [p.score for p in predictions] == pytest.approx(scores, rel=1e-3)
    training = pd.read_csv(RELEASED / "table.csv")
    later = pd.concat([training, pd.DataFrame(rows).assign(kind="a")])
    assert len(openset.evaluate(path, later).predictions) == 5
    assert not openset.drift(path, training).drifted


def test_telemetry_is_off_before_onnx_runtime_starts():
    # The hook ends the program at the import, so a failure sends nothing either.
    program = f"""
import os, sys
def stop(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os._exit(7 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(stop)
import openset
openset.load({str(RELEASED / "format-2-table.onnx")!r})
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 7
