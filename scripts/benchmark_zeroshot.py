"""Classes from descriptions: python scripts/benchmark_zeroshot.py ROOT PART...

ROOT/grocery also holds descriptions.csv. CIFAR-100 is known by its class names.
`GENERATORS=ridge` in the environment leaves the others out.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from benchmark_data import known_classes, print_means, run_parts, subset_of
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import openset
from openset.model.measuring import Evaluation

GENERATORS = {
    "ridge": {"generator": "ridge"},
    "tfvaegan": {"generator": "tfvaegan"},
    "no-feedback": {"generator": "tfvaegan", "feedback": 0},
}


@torch.no_grad()
def measure(model: openset.OpenSetClassifier, test: Evaluation) -> dict[str, float]:
    """`test` is the evaluation of the model before it learned. Accuracies are per class."""
    truth = torch.tensor([model.classes.index(sample.label) for sample in test.samples])
    stage, verdicts = model.pipeline.described.cpu(), model.pipeline.judge(test.embeddings)
    logits, _ = stage.contest(test.embeddings)
    unseen, rejected = stage.is_described[truth], (verdicts.rejected_by > 0).float()
    among_unseen = logits.masked_fill(~stage.is_described, -torch.inf).argmax(1)
    on_seen, on_unseen = (
        balanced_accuracy_score(truth[rows], verdicts.nearest[rows]) for rows in (~unseen, unseen)
    )
    seen_before = balanced_accuracy_score(test.truth[~unseen], test.verdicts.nearest[~unseen])
    return {
        "unseen only": balanced_accuracy_score(truth[unseen], among_unseen[unseen]),
        "seen": on_seen,
        "unseen": on_unseen,
        "harmonic mean": 2 * on_seen * on_unseen / (on_seen + on_unseen),
        "seen rejected": float(rejected[~unseen].mean()),
        "unseen rejected": float(rejected[unseen].mean()),
        "lost by the seen": seen_before - on_seen,
    }


def half_described(
    old: openset.OpenSetClassifier, lines: list[str], test: Evaluation, listed: Path
) -> dict[str, float]:
    """Describe every other unseen class. The rest stay unknown."""
    unknown = set(old.history.unknown_classes[::2])
    listed.write_text(
        "\n".join(line for line in lines if line.split(",")[0] not in unknown), "utf-8"
    )
    model = openset.learn(old, describe=listed).model
    is_unknown = torch.tensor([sample.label in unknown for sample in test.samples])
    after = model.pipeline.judge(test.embeddings)
    return {
        "caught before": float((test.verdicts.rejected_by[is_unknown] > 0).float().mean()),
        "caught after": float((after.rejected_by[is_unknown] > 0).float().mean()),
        "AUROC after": roc_auc_score(is_unknown, after.score),
    }


def run(data: Path, name: str, lines: list[str], **settings: Any) -> None:
    splits, wanted = [], os.environ.get("GENERATORS", ",".join(GENERATORS)).split(",")
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder) / "classes.csv"
        for known in known_classes(f"{name}-zero-shot"):
            old = openset.train(data, known=known, **settings)
            test = openset.evaluate(old, data)
            figures = {"half described": half_described(old, lines, test, listed)}
            listed.write_text("\n".join(lines), "utf-8")
            for title in wanted:
                start, config = time.perf_counter(), {"describe": GENERATORS[title]}
                model = openset.learn(old, config=config, describe=listed).model
                figures[title] = {"seconds": time.perf_counter() - start, **measure(model, test)}
            splits.append(figures)
    print_means(splits)


def grocery(root: Path, *, names_alone: bool = False, **settings: Any) -> None:
    lines = (root / "grocery/descriptions.csv").read_text("utf-8").splitlines()
    lines = [line.split(",")[0] for line in lines] if names_alone else lines
    run(root / "grocery", "grocery", lines, **settings)


def cifar100(root: Path, **settings: Any) -> None:
    names = sorted(folder.name for folder in (root / "cifar100/train").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        data = subset_of(root / "cifar100", Path(folder), test_per_class=20)
        run(data, "cifar100", ["class", *names], max_per_class=40, **settings)


if __name__ == "__main__":
    parts = {"grocery": grocery, "grocery-names": partial(grocery, names_alone=True)}
    parts["cifar100"] = cifar100
    on_siglip = {f"{n}-siglip2": partial(part, backbone="siglip2") for n, part in parts.items()}
    run_parts(__doc__, parts | on_siglip)
