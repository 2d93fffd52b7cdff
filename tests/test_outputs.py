"""No command loses a user's file."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import write_list

import openset
from openset import OpenSetError
from openset.evaluation import demo
from openset.runtime.files import atomic_write


@pytest.fixture
def here(run, photos, model_file, tmp_path):
    """A working folder with its own copies, as `data` and `m.ckpt`."""
    shutil.copytree(photos, tmp_path / "data")
    shutil.copy(model_file, tmp_path / "m.ckpt")
    return tmp_path


def refused_and_kept(run, path, *arguments):
    before = Path(path).read_bytes()
    outcome = run(*arguments)
    assert (outcome.status, Path(path).read_bytes()) == (2, before)
    return outcome.err


def test_evaluate_replaces_only_its_own_results(run, here):
    command = "evaluate", "m.ckpt", "data", "-o", "out"
    assert [run(*command).status for _ in range(2)] == [0, 0]
    (here / "out" / ".DS_Store").touch()
    for name in ("report.html", "metrics.json", "predictions.csv"):
        own = (here / "out" / name).read_bytes()
        (here / "out" / name).write_text('{"mine": 1}')
        assert "--force" in refused_and_kept(run, f"out/{name}", *command)
        (here / "out" / name).write_bytes(own)
    assert run(*command).status == 0


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("predict m.ckpt data/test/red -o out.csv", "out.csv"),
        ("predict m.ckpt data/test/red -o out.jsonl", "out.jsonl"),
        ("predict m.ckpt data/test/red -o data/test/red/out.csv", "data/test/red/out.csv"),
        ("explain m.ckpt data/test/red/1-0.png -o out.html", "out.html"),
        ("evaluate m.ckpt data -o out", "out/predictions.csv"),
    ],
)
def test_an_edited_result_is_replaced_only_by_force(run, here, command, result):
    assert run(*command.split()).status == 0
    start, _, end = Path(result).read_bytes().rpartition(b"red")
    Path(result).write_bytes(start + b"tan" + end)
    assert "has been edited" in refused_and_kept(run, result, *command.split())
    assert run(*command.split(), "--force").status < 2
    assert Path(result).read_bytes() != start + b"tan" + end


def test_compare_replaces_only_its_own_results(photos, frozen, tmp_path):
    settings = {"heads": ["knn"], "filters": ["none"], "splits": 1, "output": tmp_path}
    for _ in range(2):
        openset.compare(photos, frozen, **settings)
    shutil.copy(next(photos.rglob("*.png")), tmp_path / "comparison.png")
    with pytest.raises(OpenSetError, match="not an earlier result"):
        openset.compare(photos, frozen, **settings)


def test_the_demo_replaces_only_its_own_model(run, here, monkeypatch):
    monkeypatch.setitem(demo._SETTINGS, "training", {"epochs": 1})
    monkeypatch.setattr(demo, "_OTHER_HEADS", ())
    assert [run("demo", "-o", "out").status for _ in range(2)] == [0, 0]
    openset.load("out/digits.ckpt").save("out/digits.ckpt")
    assert "--force" in refused_and_kept(run, "out/digits.ckpt", "demo", "-o", "out")


PICTURE = "data/train/red/0-0.png"


@pytest.mark.parametrize(
    "command",
    [
        f"train data -o {PICTURE}",
        f"train list.csv -o {PICTURE}",
        f"learn m.ckpt data -o {PICTURE}",
        f"calibrate m.ckpt list.csv -o {PICTURE}",
        "train data.zip/train -o data.zip",
        "train data -c settings.yaml -o settings.yaml",
        "train data --set pcn.validation=list.csv -o list.csv",
        "train data --from m.ckpt -o link.ckpt",
        "predict m.ckpt . -o list.csv",
    ],
)
def test_force_never_replaces_an_input(run, here, command):
    files = sorted(here.glob("data/train/*/*"))
    write_list(here / "list.csv", files, range(len(files)))
    (here / "settings.yaml").write_text("seed: 1")
    (here / "link.ckpt").hardlink_to(here / "m.ckpt")
    shutil.make_archive("data", "zip", "data")
    assert "is an input" in refused_and_kept(run, command.split()[-1], *command.split(), "--force")


def test_nor_one_that_a_program_lists(here):
    files = sorted(here.glob("data/train/*/*"))
    with pytest.raises(OpenSetError, match="is an input"):
        openset.train((files, [f.parent.name for f in files]), output=files[0], force=True)


def test_a_run_does_not_delete_the_checkpoint_that_it_starts_from(run, here):
    (here / "new.ckpt.run").mkdir()
    last = shutil.copy("m.ckpt", "new.ckpt.run/last.ckpt")
    command = "train", "data", "--from", last, "-o", "new.ckpt", "--force"
    assert "delete its input" in refused_and_kept(run, last, *command)


def test_results_and_models_may_lie_among_the_data(run, here):
    for _ in range(2):
        assert run("predict", "m.ckpt", "data/test", "-o", "data/test/verdicts.csv").status < 2
        assert (
            run("calibrate", "m.ckpt", "data/test", "-o", "data/test/m.ckpt", "--force").status == 0
        )


def test_discover_deletes_no_model_or_input_and_stays_out_of_the_data(run, here):
    assert run("discover", "m.ckpt", "data/test", "--all", "-o", "out").status == 0
    again = "-o", "out", "--force"
    picture = next(here.glob("out/group-01/*"))
    write_list(here / "list.csv", [picture], [0])
    for given in ("out/group-01", "list.csv"):
        assert "holds the input" in refused_and_kept(
            run, picture, "discover", "m.ckpt", given, *again
        )
    inside = shutil.copy("m.ckpt", "out/group-01")
    for model in (inside, "m.ckpt"):
        refused_and_kept(run, inside, "discover", model, "data/test", *again)
    outcome = run("discover", "m.ckpt", "data", "-o", "data/test/found", "--force")
    assert ("lies in the input" in outcome.err, Path("data/test/found").exists()) == (True, False)


def test_discover_deletes_nothing_that_the_user_added_moved_or_edited(model, photos, tmp_path):
    found = openset.discover(model, photos / "test", tmp_path / "first", everything=True, groups=2)
    copy = "group-01/" + next(tmp_path.glob("first/group-01/*")).name
    moved = copy.replace("group-01", "group-02")
    changes = {
        "group-01/mine.png": Path.touch,
        "group-01/.notes": Path.touch,
        "group-02/sorted": Path.mkdir,
        copy: lambda path: path.write_bytes(path.read_bytes()[::-1]),
        moved: lambda path: (out / copy).rename(path),
        "groups.csv": lambda path: path.write_text(path.read_text().replace("group-01", "cat")),
    }
    for number, (name, change) in enumerate(changes.items()):
        change((out := shutil.copytree(tmp_path / "first", tmp_path / str(number))) / name)
        before = sorted(out.rglob("*"))
        with pytest.raises(OpenSetError, match=f"added, moved or edited.*: {name}. Move"):
            found.regroup(1, out, force=True)
        assert sorted(out.rglob("*")) == before

    out = (tmp_path / "first").rename(tmp_path / "elsewhere")
    (out / copy).unlink()
    (out / "group-02/.DS_Store").touch()
    found.regroup(1, out, force=True)
    assert not (out / "group-02").exists()


def test_discover_deletes_no_folder_that_it_did_not_write(run, here):
    (here / "out/strays").mkdir(parents=True)
    mine = shutil.copy(PICTURE, "out/strays")
    refused_and_kept(run, mine, "discover", "m.ckpt", "data/test", "-o", "out", "--force")


def test_a_full_disk_is_put_down_to_the_output(run, here, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    outcome = run("discover", "m.ckpt", "data/test", "-o", "out")
    assert (outcome.status, "could not write out" in outcome.err) == (2, True)


def test_a_file_is_locked_through_the_descriptor_that_writes_it(tmp_path, monkeypatch):
    """On an SMB share, writing through any other one fails."""
    locked = []
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(fcntl, "flock", lambda file, how: locked.append(file.fileno()))
    with atomic_write(tmp_path / "a") as out:
        assert locked == [out.fileno()]


def test_what_a_kill_leaves_is_removed_but_not_a_live_run_s_file(tmp_path):
    program = """if True:
        import pathlib, sys
        from openset.runtime.files import atomic_write
        with atomic_write(pathlib.Path("a")) as out:
            print(out.write(b"half"), flush=True)
            sys.stdin.read()"""

    def after_a_write():
        with atomic_write(tmp_path / "b") as out:
            out.write(b"whole")
        return len(list(tmp_path.glob(".*.partial")))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        assert after_a_write() == 1
        writer.kill()
    assert after_a_write() == 0
