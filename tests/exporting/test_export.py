import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import KNOWN, ROOT, Blobs, fitted_pipeline, write_classes

import openset
from openset import OpenSetError
from openset.config.methods import HEADS
from openset.engine.onnx_runtime import OnnxRuntime, open_session
from openset.exporting import graphs
from openset.exporting.runner import OUTPUTS, OnnxClassifier

FILTER_OF = {"blend": "lof", "softmax": "iforest", "doc": "lof", "knn": "iforest", "svm": "lof"}


@pytest.fixture(scope="module")
def exported(model_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    openset.export(model_file, path, with_examples=True)
    return path


def paths_in(file):
    paths = ROOT, sys.prefix, f"{tempfile.gettempdir()}/tmp", file.parent.parent, "site-packages"
    return [path for path in paths if str(path).encode() in file.read_bytes()]


def verdicts(predictions):
    return [(p.input, p.status, p.nearest, p.rejected_by) for p in predictions]


@pytest.mark.parametrize("rate", [None, 0.4])
def test_the_export_predicts_as_the_model_does(model, exported, photos, rate):
    ours, theirs = (
        m.predict(photos / "test", reject_rate=rate) for m in (model, openset.load(exported))
    )
    assert verdicts(theirs) == verdicts(ours)
    assert [p.score for p in theirs] == pytest.approx([p.score for p in ours], abs=1e-2, rel=1e-3)
    assert {p.status for p in ours} == {"known", "unknown"}
    assert not paths_in(exported)


@pytest.mark.parametrize(
    "method",
    [
        *({"head": head, "filter": FILTER_OF.get(head, "none")} for head in HEADS.names),
        {"head": "blend", "filter": "cluster"},
        {"head": "openmax", "threshold": "published"},
    ],
    ids=str,
)
def test_every_head_and_filter_exports(method):
    blobs = Blobs(spread=0.6)
    pipeline = fitted_pipeline(*blobs.draw([30] * 4), negatives=True, **method)
    rows, _ = blobs.draw([10] * 8)
    rows[0, 0] = torch.nan
    session = open_session(graphs.pipeline_graph(pipeline).SerializeToString())
    actual, expected = session.run(OUTPUTS, {graphs.PIPELINE_INPUT: rows.numpy()}), pipeline(rows)
    assert actual[4][0] > 0
    for ours, theirs in zip(expected, actual, strict=False):
        np.testing.assert_allclose(theirs[1:], ours[1:], atol=5e-3, rtol=1e-3)


def test_predict_imports_no_torch(exported, photos):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "openset",
        "predict",
        exported,
        photos / "test/red",
    ]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert ("onnxruntime" in imported, "torch" in imported, outcome.stdout.count("\n")) == (
        True,
        False,
        21,
    )


def test_the_documented_program_agrees_with_predict(exported, photos, tmp_path, monkeypatch):
    files = []
    for index, file in enumerate(sorted((photos / "test").glob("*/1-[0-7].png"))):
        exif = Image.Exif()
        exif[0x0112] = index % 8 + 1
        files.append(tmp_path / f"{index}.jpg")
        Image.open(file).resize((240, 170)).save(files[-1], exif=exif)
    Image.new("RGBA", (30, 30), (220, 40, 40, 99)).save(tmp_path / "clear.png")
    files.append(tmp_path / "clear.png")

    program, _ = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(exported.parent)
    names = {"__name__": "documented"}
    exec(program, names)
    expected = openset.load(exported).predict(files)
    assert [names["classify"](file) for file in files] == [
        (p.label, pytest.approx(p.p_value)) for p in expected
    ]


@pytest.mark.parametrize("data", ["training", "field"])
def test_int8_keeps_the_verdicts_and_the_rate(run, model, model_file, photos, tmp_path, data):
    field = write_classes(tmp_path / "field", dict.fromkeys([*KNOWN, "pink"], 40), seed=6)
    outcome = run(
        "export",
        model_file,
        "-o",
        "small.onnx",
        "--int8",
        "--data",
        photos if data == "training" else field,
    )
    assert (outcome.status, "Verdicts changed" in outcome.out) == (0, True)
    assert ("AUROC in int8" in outcome.out) == (data == "field")
    small = openset.load("small.onnx")
    predictions = small.predict(photos / "test")
    exact = model.predict(photos / "test")
    assert np.mean([a.nearest == b.nearest for a, b in zip(predictions, exact, strict=True)]) > 0.97
    assert np.mean([a.label == b.label for a, b in zip(predictions, exact, strict=True)]) > 0.9
    known = [p for p in predictions if "/pink/" not in p.input]
    assert np.mean([p.label is not None and f"/{p.label}/" in p.input for p in known]) > 0.85
    assert np.mean([p.label is None for p in predictions if p not in known]) > 0.7
    assert small.predict(predictions[7].input)[0].score == pytest.approx(
        predictions[7].score, abs=1e-3
    )
    assert b"QuantizeLinear" in (tmp_path / "small.onnx").read_bytes()
    assert not paths_in(tmp_path / "small.onnx")


def test_int8_does_not_calibrate_on_part_of_the_training_images(model, photos, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "red").symlink_to(photos / "train" / "red")
    with pytest.raises(OpenSetError, match="lacks 100 of those"):
        openset.export(model, tmp_path / "small.onnx", int8=True, data=tmp_path / "data")


def test_an_export_that_disagrees_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        graphs._Embed,
        "forward",
        lambda self, pixels: self.encoder(pixels.permute(0, 3, 1, 2) / 128),
    )
    with pytest.raises(OpenSetError, match="disagrees with the torch model"):
        openset.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_refusals(run, model_file, exported, photos, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    for message, *arguments in (
        ("truncated", "predict", "cut.onnx", photos),
        ("needs the .ckpt", "discover", exported, photos, "-o", "found"),
        ("go together", "export", model_file, "-o", "a.onnx", "--int8"),
        ("--force", "export", model_file, "-o", "cut.onnx"),
    ):
        outcome = run(*arguments)
        assert (outcome.status, message in outcome.err) == (2, True)


def test_another_rate_names_the_same_stage_as_the_pipeline():
    blobs = Blobs(spread=0.6)
    pipeline = fitted_pipeline(*blobs.draw([60] * 4), negatives=True)
    rows, _ = blobs.draw([40] * 8)
    runner = OnnxClassifier.__new__(OnnxClassifier)
    session = open_session(graphs.pipeline_graph(pipeline).SerializeToString())
    modality = SimpleNamespace(input_name=graphs.PIPELINE_INPUT)
    outputs = OnnxRuntime(session, modality).run(rows.numpy())
    runner._lowest_rate = pipeline.calibration.lowest_rate
    for rate in (0.001, 0.05, 0.3):
        expected = pipeline(rows, rate).rejected_by.tolist()
        assert runner.decide(outputs, rate)[-1].tolist() == expected
    assert set(expected) == {0, 1, 2, 3}


def test_a_changed_byte_is_refused(exported, tmp_path):
    content = exported.read_bytes()
    in_metadata = content.rindex(b"openset_format") + len("openset_format") + 2
    for place in (0, len(content) // 2, in_metadata, len(content) - 70, len(content) - 1):
        changed = bytearray(content)
        changed[place] ^= 3
        (tmp_path / "changed.onnx").write_bytes(changed)
        with pytest.raises(OpenSetError, match="damaged"):
            openset.load(tmp_path / "changed.onnx")


def test_a_frame_with_no_content_is_unknown(exported):
    for rate in (None, 0.02):
        (blank,) = openset.load(exported).predict(Image.new("RGB", (9, 9), "red"), reject_rate=rate)
        assert (blank.status, blank.rejected_by) == ("unknown", "filter")


def test_a_model_of_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, kind = np.random.default_rng(0), np.repeat(["a", "b"], 40)
    table = {"length": rng.normal(10 + 6 * (kind == "b")), "site": rng.choice(["N", "S"], 80)}
    table["length"][0] = -999
    model = openset.train(table | {"kind": kind}, label="kind")
    taught = {"length": rng.normal(10, 1, 30), "site": ["W"] * 30, "kind": ["a"] * 30}
    model = openset.learn(model, taught).model
    openset.export(model, "model.onnx")
    rows = {"length": [10, 16, 40, None, -999, 10, 10, 10], "site": [*"NsNSSEW", None]}
    ours = model.predict(rows)
    assert verdicts(openset.load("model.onnx").predict(rows)) == verdicts(ours)
    assert [p.label for p in ours[:3]] == ["a", "b", None]
    assert [p.label for p in ours[5:7]] == [None, "a"]

    program = {}
    exec(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1], program
    )
    records = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    assert [program["classify"](record) for record in records] == [p.label for p in ours]
    with pytest.raises(OpenSetError, match="has none"):
        openset.export(model, "small.onnx", int8=True, data=table)


def test_a_large_model_keeps_its_weights_in_a_second_file(model, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("openset.exporting.graphs.MAX_EMBEDDED", 0)
    openset.export(model, path := tmp_path / "model.onnx")
    weights, inputs = tmp_path / "model.onnx.data", photos / "test"
    assert verdicts(openset.load(path).predict(inputs)) == verdicts(model.predict(inputs))
    assert weights.stat().st_size > path.stat().st_size
    weights.write_bytes(b"?" + weights.read_bytes()[1:])
    with pytest.raises(OpenSetError, match="damaged"):
        openset.load(path)
    weights.unlink()
    with pytest.raises(OpenSetError, match=r"model\.onnx\.data"):
        openset.load(path)


def test_a_failing_gpu_prints_nothing_among_the_results(exported, monkeypatch, capsys):
    import onnxruntime  # after the engine, which turns its telemetry off

    def failing_over(model, options, providers, start=onnxruntime.InferenceSession):
        print("EP Error: falling back to the CPU")
        return start(model, options, providers[-1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", failing_over)
    assert openset.load(exported).classes == KNOWN
    assert capsys.readouterr().out == ""
    with pytest.raises(OpenSetError, match="could not start on the cuda"):
        openset.load(exported, device="cuda")


def test_an_export_is_evaluated_as_its_model_is(exported, model, photos, tmp_path):
    ours, theirs = openset.evaluate(exported, photos, tmp_path), openset.evaluate(model, photos)
    assert ours.metrics["confusion"] == theirs.metrics["confusion"]
    assert ours.metrics["model"] == theirs.metrics["model"]
    loaded = openset.load(exported)
    assert openset.evaluate(loaded, photos, against=model).metrics["against"]["n"] == 80
    np.testing.assert_allclose(loaded.embed(photos / "test"), ours.embeddings, atol=1e-4)
    with pytest.raises(openset.OpenSetError, match="would flatter it"):
        openset.evaluate(exported, photos / "train")

    notes = json.loads(exported.with_name(f"{exported.name}.json").read_text())
    assert (notes["id"], notes["classes"], notes["image_size"]) == (model.id, model.classes, 16)
    assert (notes["reject_rate"], notes["parent"]) == (model.reject_rate, None)
