"""The measurements behind docs/benchmarks.md. Run `python -m benchmarks --help`.

A benchmark is a function from a `Setup` to the rows of one table, and its docstring is the method
that the docs print. A row's strings say what was measured, and its numbers are the result. Rows
with the same strings, such as those of several splits, are averaged.

To add one, write the function, name it below, and put its marker in the docs: `shared/figures.py`
describes the markers.
"""

BENCHMARKS = {
    "reject-rate": "rate:reject_rate",
    "field": "rate:field",
    "learning": "learning:one_class",
    "learning-many": "learning:many_classes",
    "heads": "accuracy:heads",
    "backbones": "accuracy:backbones",
    "modes": "trained:modes",
    "cifar10": "trained:cifar10",
    "mnist": "trained:mnist",
    "wrap": "own_classifier:trained_classifiers",
    "wrap-hub": "own_classifier:hub_classifiers",
    "baselines": "protocols:baselines",
    "cifar-plus": "protocols:cifar_plus",
    "discovery": "open_world:discovery",
    "descriptions": "open_world:descriptions",
    "audit": "trust:audit",
    "verdict": "trust:verdict",
    "review": "service:review",
    "feedback": "correcting:feedback",
    "estimates": "correcting:estimates",
    "editing": "correcting:editing",
    "class-rate": "correcting:class_rate",
    "drift": "drift:alarms",
    "monitor": "monitor:states",
    "boxes": "objects:boxes",
    "margin": "objects:margin",
    "tracks": "objects:tracks",
    "footage-speed": "footage:speed",
    "footage-memory": "footage:memory",
    "penguins": "feature_tables:penguins",
    "table-sizes": "feature_tables:sizes",
    "speed": "speed:predicting",
    "serving": "service:throughput",
    "precision": "speed:precision",
    "scale": "speed:scale",
    "gpu-training": "gpu:training",
    "gpu-speed": "gpu:speed",
}
