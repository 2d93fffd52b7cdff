"""Classes from descriptions: python scripts/benchmark_zeroshot.py ROOT grocery cifar100

ROOT/grocery also holds descriptions.csv. CIFAR-100's descriptions are its class names.
"""

import tempfile
import time
from pathlib import Path

import torch
from benchmark_data import known_classes, print_means, run_parts
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import openset
from openset.evaluation.measuring import Evaluation

GENERATORS = {
    "ridge": {"generator": "ridge"},
    "TF-VAEGAN": {"generator": "tfvaegan"},
    "TF-VAEGAN without feedback": {"generator": "tfvaegan", "feedback": 0},
}


@torch.no_grad()
def measure(model: openset.OpenSetClassifier, test: Evaluation) -> dict[str, float]:
    """`test` is the evaluation of the model before it learned. Accuracies are per class."""
    truth = torch.tensor([model.classes.index(sample.label) for sample in test.samples])
    stage, verdicts = model.pipeline.described.cpu(), model.pipeline.judge(test.embeddings)
    logits, lead = stage.contest(test.embeddings)
    unseen, rejected = stage.is_described[truth], (verdicts.rejected_by > 0).float()
    among_unseen = logits.masked_fill(~stage.is_described, -torch.inf).argmax(1)
    on_seen, on_unseen = (
        balanced_accuracy_score(truth[rows], verdicts.nearest[rows]) for rows in (~unseen, unseen)
    )
    before = test.verdicts.score
    return {
        "unseen only": balanced_accuracy_score(truth[unseen], among_unseen[unseen]),
        "seen": on_seen,
        "unseen": on_unseen,
        "harmonic mean": 2 * on_seen * on_unseen / (on_seen + on_unseen),
        "seen rejected": float(rejected[~unseen].mean()),
        "unseen rejected": float(rejected[unseen].mean()),
        "AUROC of seen against unseen, before": roc_auc_score(unseen, before),
        "the same by the synthetic classes' lead": roc_auc_score(unseen, lead),
    }


def half_described(
    old: openset.OpenSetClassifier, lines: list[str], test: Evaluation, listed: Path
) -> dict[str, float]:
    """Describe every other unseen class. The rest stay unknown, against the seen ones."""
    unknown = set(old.history.unknown_classes[::2])
    listed.write_text(
        "\n".join(line for line in lines if line.split(",")[0] not in unknown), "utf-8"
    )
    model = openset.learn(old, describe=listed).model
    is_unknown = torch.tensor([sample.label in unknown for sample in test.samples])
    rows = is_unknown | (test.truth >= 0)
    scores = {"before": test.verdicts.score, "after": model.pipeline.judge(test.embeddings).score}
    return {
        f"AUROC {when}": roc_auc_score(is_unknown[rows], score[rows])
        for when, score in scores.items()
    }


def run(data: Path, lines: list[str], max_per_class: int | None) -> None:
    splits = []
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder) / "classes.csv"
        for known in known_classes(f"{data.name}-zero-shot"):
            old = openset.train(data, known=known, max_per_class=max_per_class)
            test = openset.evaluate(old, data)
            figures = {"half described": half_described(old, lines, test, listed)}
            listed.write_text("\n".join(lines), "utf-8")
            for name, options in GENERATORS.items():
                start = time.perf_counter()
                model = openset.learn(old, config={"describe": options}, describe=listed).model
                figures[name] = {"seconds": time.perf_counter() - start, **measure(model, test)}
            splits.append(figures)
    print_means(splits)


def grocery(root: Path) -> None:
    run(root / "grocery", (root / "grocery/descriptions.csv").read_text("utf-8").splitlines(), None)


def cifar100(root: Path) -> None:
    names = sorted(folder.name for folder in (root / "cifar100/train").iterdir())
    run(
        root / "cifar100", ["class,description", *(f"{n},{n.replace('_', ' ')}" for n in names)], 40
    )


if __name__ == "__main__":
    run_parts(__doc__, {"grocery": grocery, "cifar100": cifar100})
