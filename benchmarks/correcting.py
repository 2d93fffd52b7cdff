"""What do feedback and spot checks gain, and do `edit` and a class's own rate keep their word?"""

import time
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

import openset
from benchmarks.service import post_all, serving, state_after
from benchmarks.shared.data import Setup, Split, labelled, measure, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import bursts_of, estimates_from_checks, observe

_ANSWERS = 300
_TITLES = "AUROC", "Knowns rejected", "Unknowns caught"


def feedback(setup: Setup) -> Iterator[Row]:
    """Half of the bursts of Grocery's test photos are served, in a random order. Then 300 photos
    are answered from their true labels, with "unknown" for a product that the model lacks. The
    service learns, and its new version is tested on the other bursts, which show the same products.
    "Mistakes" are all those photos that the model got wrong, up to 300, as `POST /feedback` might
    get them. Each figure is the mean of the first three splits."""
    for split in setup.splits("Grocery")[:3]:
        yield from feedback_rows(split)


def feedback_rows(split: Split) -> list[Row]:
    old, rng = split.train(), np.random.default_rng(split.seed)
    files = np.array(split.files("test"))
    bursts = bursts_of(old, list(files))
    is_served = np.isin(bursts, rng.permutation(np.unique(bursts))[: len({*bursts}) // 2])
    served, test = list(rng.permutation(files[is_served])), labelled(files[~is_served])
    answers = [one.prediction.label or "unknown" for one in observe(old, served)]
    mistakes = [
        file for file, said in zip(served, answers, strict=True) if said != _truth(split, file)
    ]

    rows: list[Row] = [{"Answered": "Nothing", **measure(old, test, _TITLES)}]
    for title, given in {
        "The spot checks": None,
        "Random photos, as feedback": served[:_ANSWERS],
        "Mistakes, as feedback": mistakes[:_ANSWERS],
    }.items():
        with serving(old, f"--spot-check={0 if given else _ANSWERS}") as client:
            for file in given or ():
                client.post(
                    "/feedback", params={"label": _truth(split, file)}, content=file.read_bytes()
                )
            if not given:
                _answer_checks(client, split, served)
            rows.append({"Answered": title, **measure(_learned(client), test, _TITLES)})
    return rows


def _truth(split: Split, file: Path) -> str:
    return file.parent.name if file.parent.name in split.known else "unknown"


def _answer_checks(client: httpx.Client, split: Split, served: Sequence[Path]) -> None:
    bodies = [file.read_bytes() for file in served]
    truths = {
        sha256(b).hexdigest(): _truth(split, file) for b, file in zip(bodies, served, strict=True)
    }
    post_all(client, bodies)
    time.sleep(2)  # the checks are chosen beside the predictions
    while checks := client.get("/review/checks").json():
        answers = {one["number"]: truths[one["digest"]] for one in checks}
        client.post("/review/check", json={"tab": "a", "truths": answers})


def _learned(client: httpx.Client) -> Any:
    version = state_after(client, "learn")["learned"]
    with TemporaryDirectory() as folder:
        (file := Path(folder) / "new.ckpt").write_bytes(
            client.get(f"/model?version={version}").content
        )
        return openset.load(file)


def estimates(setup: Setup) -> Iterator[Row]:
    """A stream is a split's test images in a random order, of which the service's own chooser
    keeps 100 checks. Those are answered from the true labels. Each figure is the share of 60
    streams, 20 for each of the first three splits, in which the page's interval holds the figure
    of the whole stream."""
    for data in ("Grocery", "Signs"):
        for split in setup.splits(data)[:3]:
            model, files = split.train(), split.files("test")
            seen, truths = observe(model, files), [_truth(split, file) for file in files]
            answers, truth = (
                np.array([one.prediction.label or "" for one in seen]),
                np.array(truths),
            )
            is_accepted, is_unknown = answers != "", truth == "unknown"
            true = {
                "accepted_right": (answers == truth)[is_accepted].mean(),
                "unknowns_accepted": is_accepted[is_unknown].mean(),
                "knowns_rejected": (~is_accepted)[~is_unknown].mean(),
            }
            for found in estimates_from_checks(model, files, seen, truths, per_day=100, streams=20):
                holds = {
                    key.replace("_", " ").capitalize(): found[key]["interval"][0]
                    <= share
                    <= found[key]["interval"][1]
                    for key, share in true.items()
                }
                yield {"Data": data, **percent(holds)}


def editing(setup: Setup) -> Iterator[Row]:
    """The first two known classes are merged, and the third is removed. The same is done by
    training on the images as they would then be labelled, with the third class's as negatives. Each
    figure is the mean of the first three splits."""
    for data in ("Grocery", "Signs", "ETH-80"):
        for split in setup.splits(data)[:3]:
            first, second, third, *_ = split.known
            names = {first: "merged", second: "merged", third: "unknown"}
            training, test = (
                [(file, names.get(label, label)) for file, label in labelled(files)]
                for files in (split.files("train", sorted(split.known)), split.files("test"))
            )
            edited = openset.edit(split.train(), merge={"merged": [first, second]}, remove=third)
            models = {"`edit`": edited.model, "Training": openset.train(training, seed=split.seed)}
            for title, model in models.items():
                yield {"Data": data, "Made by": title, **measure(model, test, _TITLES)}


def class_rate(setup: Setup) -> Iterator[Row]:
    """Each known class in turn gets a rate of 20%, and the others keep 5%. "From" and "to" give the
    range that `info` states. Each figure is a mean over the classes of three splits: the first
    three of the signs, and the last three of CIFAR-10."""
    for data, splits in ("Signs", slice(3)), ("CIFAR-10", slice(-3, None)):
        for split in setup.splits(data)[splits]:
            old = split.train()
            for name in old.classes:
                model = openset.calibrate(old, class_rates={name: 0.2})
                stated = openset.info(model)
                for title, names, ends in (
                    ("At 20%", [name], stated["class_rates"][name]["rate_range"]),
                    ("The others", [*{*old.classes} - {name}], stated["rate_range"]),
                ):
                    seen = observe(model, split.files("test", names))
                    rejected = np.mean([one.prediction.status == "unknown" for one in seen])
                    shares = {"Rejected": rejected, "From": ends[0], "To": ends[1]}
                    shares["Within the range"] = ends[0] <= rejected <= ends[1]
                    yield {"Data": data, "Class": title, **percent(shares)}
