import csv
import io
import json
import shutil
import subprocess
import sys
from typing import get_type_hints
from unittest.mock import create_autospec

import pytest
import torch
from support import KNOWN, ROOT, write_classes

import openset
from openset.cli import app
from openset.prediction import FIELDS

# The config of `learn` is run in openworld/test_zeroshot.py.
CONFIGS = sorted(path for path in (ROOT / "configs").glob("*.yaml") if "tfvaegan" not in path.stem)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda p: p.stem)
def test_every_shipped_config(run, config, tmp_path):
    data = write_classes(tmp_path / "photos", dict.fromkeys([*KNOWN, "pink"], 12))
    flags = ["--image-size", 32, "--set", "training.epochs=1", "--known", ",".join(KNOWN)]
    if "small-cnn" not in config.read_text():
        import timm

        torch.save(timm.create_model("test_convnext").state_dict(), "weights.pt")
        flags += ["--backbone", "test_convnext", "--weights", "weights.pt"]
    if "gpu" in config.stem:
        flags += ["--set", "small_cnn.width=16"]  # theirs would take a CPU half a minute
    if "pcn" in config.stem:
        write_classes(tmp_path / "data" / "omniglot", {"black": 6, "yellow": 6})
    trained = run("train", data, "-c", config, *flags)
    assert (trained.status, trained.out) == (0, "")
    evaluated = run("evaluate", "checkpoints/model.ckpt", data)
    assert (evaluated.status, "AUROC" in evaluated.out) == (0, True)
    metrics = json.loads((tmp_path / "checkpoints/model-evaluation/metrics.json").read_text())
    assert metrics["n_unknown"] == 12


def test_predict_writes_csv_and_json_lines(run, model, model_file, photos, tmp_path):
    expected = model.predict(photos / "test", reject_rate=0.3)
    arguments = ["predict", model_file, photos / "test", "--reject-rate", 0.3, "--device", "cpu"]
    printed = run(*arguments)
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert (printed.status, tuple(rows[0])) == (0, FIELDS)
    assert [row["label"] or None for row in rows] == [p.label for p in expected]
    for _ in range(2):
        assert run(*arguments, "-o", "out.jsonl")[:2] == (0, "")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [openset.Prediction(**json.loads(line)) for line in lines] == expected


def test_an_unreadable_input_is_a_row_and_status_1(run, model_file, photos, tmp_path):
    (tmp_path / "notes.jpg").write_text("not a picture")
    outcome = run("predict", model_file, "notes.jpg", photos / "test/red/1-0.png")
    assert outcome.status == 1
    assert [row["status"] == "error" for row in csv.DictReader(io.StringIO(outcome.out))] == [
        True,
        False,
    ]


def test_a_users_json_lines_are_not_taken_for_predictions(run, model_file, photos, tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"input": "question", "output": "answer"}\n')
    assert run("predict", model_file, photos, "-o", "mine.jsonl").status == 2


def test_names_stay_text(run, photos, frozen, tmp_path):
    colours = {"=cmd()": "red", "[bold]<b>": "blue"}
    write_classes(tmp_path / "data", dict.fromkeys(colours, 12), colours=colours)
    openset.train("data", frozen, output="m.ckpt")
    shutil.copy(photos / "test/red/1-0.png", "@sum.png")
    (row,) = csv.DictReader(io.StringIO(run("predict", "m.ckpt", "@sum.png").out))
    assert (row["input"], row["nearest"]) == ("'@sum.png", "'=cmd()")
    run("predict", "m.ckpt", "@sum.png", "-o", "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["nearest"] == "=cmd()"
    assert "[bold]<b>" in run("info", "m.ckpt").out


def test_swap_calibrate_and_info(run, model_file, photos):
    assert (
        run(
            "train",
            photos,
            "--from",
            model_file,
            "--head",
            "doc",
            "--threshold",
            "published",
            "-o",
            "a.ckpt",
        ).status
        == 0
    )
    assert (
        run("calibrate", "a.ckpt", photos / "test", "-o", "b.ckpt", "--reject-rate", 0.1).status
        == 0
    )
    summary = json.loads(run("info", "b.ckpt", "--json").out)
    assert (summary["config"]["head"], summary["config"]["threshold"], summary["reject_rate"]) == (
        "doc",
        "calibrated",
        0.1,
    )
    assert [c["held_out"] for c in summary["classes"].values()] == [20, 20, 20]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere", "no file or folder nowhere"),
        ("train torchvision:MNISTT", "no data set"),
        ("train empty", "no class folders"),
        ("train DATA -c nowhere.yaml", "no file nowhere.yaml"),
        ("train DATA --head sofmax", "head: should be one of"),
        ("train DATA --set epochs", "key.path=value"),
        ("train DATA --reject-rate 5", "reject_rate"),
        ("train DATA --colour red", "No such option"),
        ("train DATA --backbone small-cnn --known red,purple", "no class 'purple'"),
        ("train DATA --backbone small-cnn --hold-out 3", "leaves none"),
        ("train DATA -o mine.csv", "--force"),
        ("train DATA -o mine.csv/model.ckpt", "not a writable folder"),
        ("train DATA --from MODEL -o MODEL --force", "is an input"),
        ("predict nowhere.ckpt DATA", "no model file"),
        ("predict mine.csv DATA", "not an openset model"),
        ("predict MODEL nowhere.jpg", "no file or folder"),
        ("predict MODEL empty -o new.csv", "no files"),
        ("predict MODEL DATA -o mine.csv", "--force"),
        ("predict MODEL DATA -o out.txt", ".csv or .jsonl"),
        ("predict MODEL DATA --device gpu", "device"),
        ("evaluate MODEL DATA -o .", "not empty"),
        ("calibrate MODEL DATA -o MODEL --force", "is an input"),
    ],
)
def test_refusals(run, model_file, photos, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine.csv").write_text("mine")
    outcome = run(
        *({"MODEL": model_file, "DATA": photos}.get(word, word) for word in arguments.split())
    )
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["empty", "mine.csv"]
    assert (tmp_path / "mine.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("--help", 0), ("train --help", 0), ("train builtin:digits --set heed=doc", 2)],
)
def test_help_and_config_errors_import_no_torch(arguments, status):
    command = [sys.executable, "-X", "importtime", "-m", "openset", *arguments.split()]
    outcome = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert (outcome.returncode, "typer" in imported, "torch" in imported) == (status, True, False)


def test_export_keeps_the_examples_only_when_asked(run, model_file, monkeypatch):
    monkeypatch.setattr(openset, "export", export := create_autospec(openset.export))
    monkeypatch.setattr("openset.cli.display.show_export", print)
    for flags in ((), ("--with-examples",)):
        assert run("export", model_file, "-o", "m.onnx", *flags).status == 0
    assert [call.kwargs["with_examples"] for call in export.call_args_list] == [False, True]


def test_a_table_s_column_of_groups(run, tmp_path):
    rows = (f"{'ab'[row % 2]},{row % 2 + row * row % 17 / 20},w{row // 4}" for row in range(80))
    (tmp_path / "a.csv").write_text("\n".join(["kind,size,ward", *rows]))
    assert run("train", "a.csv", "--label", "kind", "--group", "ward", "-o", "m.ckpt").status == 0
    assert openset.load("m.ckpt").modality.feature_names == ["size"]


def test_every_command_that_reads_data_takes_an_encoding():
    for command in app.registered_commands:
        names = get_type_hints(command.callback)
        assert ("encoding" in names) == ("data" in names or "inputs" in names), command.callback


def test_a_table_in_a_code_page(run, tmp_path):
    names = "表面傷", "良品"
    rows = (f"{names[row % 2]},{row % 2 + row * row % 17 / 20}" for row in range(80))
    (tmp_path / "a.csv").write_text("\n".join(["種類,寸法", *rows]), "cp932")
    for command in ("train a.csv --label 種類 -o m.ckpt", "predict m.ckpt a.csv"):
        assert "--encoding" in run(*command.split()).err
        assert run(*command.split(), "--encoding", "cp932").status == 0
    assert set(openset.load("m.ckpt").classes) == set(names)


def test_no_flag_is_left_to_be_named_after_its_metavar():
    """typer 0.27 would make `--DATA` of the parameter `data` with the metavar DATA."""
    for command in app.registered_commands:
        for name, hint in get_type_hints(command.callback, include_extras=True).items():
            for option in getattr(hint, "__metadata__", ()):
                if (option.metavar or "").lower().replace("-", "_") == name:
                    assert option.default == "--" + name.replace("_", "-")


def test_the_scripts(run, photos, frozen, tmp_path, monkeypatch):
    import filecmp
    import runpy

    (tmp_path / "config.yaml").write_text(json.dumps(frozen))
    monkeypatch.chdir(tmp_path)
    for script, *arguments in (
        ["train", photos, "-c", "config.yaml", "--head", "doc", "-o", "m.ckpt"],
        ["evaluate", "m.ckpt", photos, "--reject-rate", "0.2", "-o", "out"],
    ):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(ROOT / "scripts" / f"{script}.py", run_name="__main__")
    run("evaluate", "m.ckpt", photos, "--reject-rate", "0.2", "-o", "command")
    assert filecmp.cmp("out/predictions.csv", "command/predictions.csv", shallow=False)
    assert openset.load("m.ckpt").config.head == "doc"
