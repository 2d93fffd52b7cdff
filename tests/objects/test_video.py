"""Frames, segments and tracks, from files and from a stream on loopback."""

import csv
import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread

import av
import numpy as np
import pytest
from PIL import Image
from scenes import box_at, film, scene, write, write_video
from scipy.stats import norm
from support import KNOWN

import openset
from openset.data.images.sources import read_samples
from openset.data.images.video.frames import Video
from openset.objects.spans import spans_of
from openset.objects.tracker import Tracker


def test_a_row_for_each_frame_and_segments_that_do_not_flicker(model_file, photos, run, tmp_path):
    colours = ["red"] * 20 + ["pink"] * 20 + ["blue"] * 20
    colours[8], colours[30] = "green", "red"
    write_video(tmp_path / "in/belt.mp4", film(colours))
    film(["red"])[0].save("in/a.png")
    for _ in range(2):
        assert run("predict", model_file, "in", "-o", "rows.csv").status == 0
    still, *rows = csv.DictReader((tmp_path / "rows.csv").open())
    assert (still["time"], still["nearest"]) == ("", "red")
    assert [float(row["time"]) for row in rows] == pytest.approx(np.arange(30) / 5)
    assert rows[4]["nearest"] == "green"
    segments = list(csv.DictReader((tmp_path / "rows-segments.csv").open()))
    assert [one["label"] for one in segments] == ["red", "", "blue"]
    assert [float(one["start"]) for one in segments] == pytest.approx([0, 2, 4], abs=0.45)
    assert sum(int(one["frames"]) for one in segments) == 30
    assert len(run("predict", model_file, "in/belt.mp4", "--fps", 0.5).out.splitlines()) == 4
    assert len(openset.load(model_file).embed("in/belt.mp4")) == 30


@pytest.mark.parametrize("suffix", [".avi", ".h264", ".mkv", ".ts", ".flv"])
def test_every_container_gives_the_same_times(suffix, model, tmp_path):
    path = write_video(tmp_path / f"a{suffix}", film(["red"]) * 60, fps=30)
    assert [one.time for one in model.predict(path)] == pytest.approx(np.arange(10) / 5, abs=2e-3)
    boxes = write(tmp_path / "a.csv", "time,xmin,ymin,xmax,ymax\n1,0,0,0.5,1")
    assert [(p.time, p.box) for p in model.predict(path, boxes=boxes) if p.box] == [
        (1, (0, 0, 12, 24))
    ]


def test_a_title_in_an_old_code_page_does_no_harm(model, tmp_path):
    path = write_video(tmp_path / "a.avi", film(["red"] * 2))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert [one.nearest for one in model.predict(path)] == ["red"]


def test_a_turned_video_is_upright(model, tmp_path):
    upright = scene([("red", 4, 4)], np.random.default_rng(0))
    for angle in (90, 180, -90):
        path = write_video(
            tmp_path / "a.mp4", [upright.rotate(-angle, expand=True)] * 2, rotation=angle
        )
        seen = []
        model.predict(path, detector=lambda picture, seen=seen: seen.append(picture) or [])
        assert np.abs(np.asarray(seen[0], float) - np.asarray(upright)).mean() < 20


def test_each_object_gets_a_track_a_verdict_and_a_drawing(model_file, run, tmp_path):
    rng = np.random.default_rng(0)
    frames = [[("red", 4 + 6 * n, 10), ("pink", 130 - 6 * n, 60)] for n in range(20)]
    write_video(tmp_path / "belt.mp4", [scene(objects, rng) for objects in frames])
    lines = [
        f"{n},{','.join(map(str, box_at(*place)))}"
        for n, objects in enumerate(frames)
        for _, *place in (objects if n % 2 else objects[::-1])
        if n != 9
    ]
    write(tmp_path / "boxes.csv", "\n".join(["frame,xmin,ymin,xmax,ymax", *lines]))
    arguments = "predict", model_file, "belt.mp4", "--boxes"
    assert run(*arguments, "boxes.csv", "-o", "rows.csv", "--draw", "drawn").status == 0
    tracks = list(csv.DictReader((tmp_path / "rows-tracks.csv").open()))
    assert [(one["label"], one["frames"]) for one in tracks] == [("", "19"), ("red", "19")]
    assert run(*arguments, "rows.csv").out == (tmp_path / "rows.csv").read_text()
    assert "track 2, 0 to 1.9 s: red" in run(*arguments, "rows.csv").err
    with av.open("drawn/belt.mp4") as drawn:
        assert [f.time for f in drawn.decode(video=0)] == pytest.approx(np.arange(20) / 10)


def test_tracks_cross_and_one_that_is_gone_is_not_taken_up_again():
    tracker = Tracker()
    for step in range(10):
        boxes = [box_at(20 * step, 0), box_at(180 - 20 * step, 8)]
        assert tracker.follow(step / 5, boxes) == [1, 2]
    for step in range(10, 20):
        assert tracker.follow(step / 5, [box_at(500, 500)]) == [3]
    assert tracker.follow(4, [box_at(400, 0), box_at(500, 500)]) == [4, 3]


@pytest.mark.parametrize("likeness", [0, 0.6, 0.9, 1])
def test_a_track_keeps_the_rate_however_alike_its_frames_are(likeness):
    rng, frame = (
        np.random.default_rng(0),
        openset.Prediction(0, "known", "a", "a", 1).placed(track=1),
    )

    def rejected(shift):
        noise = rng.normal(size=(3000, 6)) * (1 - likeness) ** 0.5
        p_values = norm.cdf(rng.normal(size=(3000, 1)) * likeness**0.5 + noise - shift)
        rows = (
            replace(frame, input=n, time=t, p_value=p, status="unknown" if p <= 0.05 else "known")
            for n, own in enumerate(p_values.tolist())
            for t, p in enumerate(own)
        )
        return np.mean([span.label is None for span in spans_of(rows)]), np.mean(p_values <= 0.05)

    assert rejected(0)[0] < 0.06
    of_tracks, of_frames = rejected(2)
    assert of_tracks > of_frames + 0.05 or (likeness > 0.8 and of_tracks >= of_frames)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_damaged_file_gives_the_rows_so_far_and_a_message(suffix, model_file, run, tmp_path):
    path = write_video(
        tmp_path / f"a{suffix}", film(["red"] * 200), options={"movflags": "faststart"}
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, out, err = run("predict", model_file, path)
    *rows, last = csv.DictReader(out.splitlines())
    assert (status, last["status"]) == (1, "error")
    assert 30 < len(rows) < 60
    assert "cut short" in last["error"]
    assert "of 20 s" in err


def test_a_file_that_is_no_video_or_keeps_growing(model, tmp_path):
    inner = write_video(tmp_path / "inner.ts", film(["red"] * 400))
    playlist = write(tmp_path / "list.mp4", "ffconcat version 1.0\nfile inner.ts\n")
    for path in (playlist, write(tmp_path / "empty.mp4", ""), tmp_path / "absent.mp4"):
        assert [one.status for one in model.predict(path)] == ["error"]
    content, times = inner.read_bytes(), []
    with pytest.raises(openset.OpenSetError, match="still growing"), inner.open("ab") as out:
        for frame in Video(inner).frames():
            times.append(frame.time)
            out.write(content * (frame.number % 100 == 0))
    assert 390 < len(times) < 410
    inner.write_bytes(2 * content)  # its times start again
    assert np.diff([frame.time for frame in Video(inner).frames()]) == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_a_class_folder_may_hold_videos(suffix, frozen, tmp_path):
    black = [Image.new("RGB", (24, 24))] * 6
    for seed, colour in enumerate(KNOWN * 4):
        write_video(tmp_path / colour / f"{seed}{suffix}", black + film([colour] * 150, seed))
    write_video(tmp_path / f"red/still{suffix}", film(["red"]) * 30)
    samples = read_samples(tmp_path, "train", Path())
    assert len(samples) == 12 * 20 + 1
    assert len({one.group for one in samples}) == 13
    model = openset.train(tmp_path, frozen, mode="frozen")
    assert model.modality.preprocessing.rejects_blank
    assert model.calibration.independent_examples == 13
    in_order = {one.number: one for one in Video(samples[0].place["input"]).frames()}
    for sample in samples[19::-1]:  # each of these needs a seek
        again = replace(sample, source=in_order[sample.frame])
        assert (model.modality.read(sample) == model.modality.read(again)).all()


def test_drift_takes_a_video(model_file, run, tmp_path):
    dark = [one.point(lambda value: value // 5) for one in film(KNOWN * 40, 1)]
    write_video(tmp_path / "a.mp4", film(KNOWN * 40) + dark)
    status, out, _ = run("drift", model_file, "a.mp4", "--fps", 10, "--json")
    report = json.loads(out)
    assert (status, report["n_inputs"], report["change"]) == (3, 240, "darker")
    assert report["evidence"]["last_input"].startswith("a.mp4#t=1")


@contextmanager
def broadcasting(tmp_path):
    """An endless stream of 50 frames a second, at an address with a key in it."""
    content = write_video(tmp_path / "clip.ts", film(["red"] * 50), fps=50).read_bytes()

    def send(server):
        with suppress(OSError), server.accept()[0] as client:
            client.sendall(10 * content)
            while True:
                for start in range(0, len(content), size := len(content) // 20):
                    client.sendall(content[start : start + size])
                    time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as server:
        Thread(target=send, args=[server], daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}?key=secret"


def test_a_live_source_drops_frames_and_is_opened_only_when_named_as_one(model, tmp_path):
    def slow(picture):
        time.sleep(0.2)
        return [(0, 0, 24, 24)]

    with broadcasting(tmp_path) as address:
        assert model.predict(address)[0].error == "no such file"
        stream, rows = openset.Stream(address), []
        for one in model.stream(stream, fps=50, detector=slow):
            rows.append(one)
            if len(rows) == 10:
                stream.stop()
    assert rows[-1].time > 5  # ten frames in a row would end at 0.2 s
    assert {one.input for one in rows} == {address.partition("?")[0]}


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_ends_a_live_source_and_keeps_the_results(model_file, tmp_path):
    with broadcasting(tmp_path) as address:
        words = sys.executable, "-m", "openset", "predict", model_file, address, "--draw", "drawn"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, cwd=tmp_path, **pipes) as process:
            lines = [process.stdout.readline() for _ in range(6)]
            process.send_signal(signal.SIGINT)
            _, err = process.communicate()
    assert process.returncode == 0
    assert " s: red" in err
    assert "secret" not in err + "".join(lines)
    with av.open(str(next((tmp_path / "drawn").glob("*.mp4")))) as drawn:
        assert len(list(drawn.decode(video=0))) >= 5
