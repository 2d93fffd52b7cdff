"""Small data sets as they are published, and what is read from them."""

import zipfile

from openset.data.folders import as_file
from openset.data.images.sources import read_samples

PETS = {"a.jpg": "cat", "b.jpg": "cat", "c.jpg": "dog"}
OTHERS = {"x.jpg": "cat", "y.jpg": "dog"}


def write(root, files):
    """`files` maps each path to its text or bytes."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def in_classes(folder, labels=PETS):
    return {f"{folder}/{label}/{name}".lstrip("/"): "" for name, label in labels.items()}


def flat(folder, labels=PETS):
    return {f"{folder}/{name}".lstrip("/"): "" for name in labels}


def rows(header, row, labels=PETS):
    cells = [
        {"name": name, "stem": name[0], "label": label, "i": i}
        | {kind: int(kind == label) for kind in ("cat", "dog")}
        for i, (name, label) in enumerate(labels.items())
    ]
    return "\n".join([header, *(row.format(**one) for one in cells)]).strip()


def labels_of(data, part="train", known=()):
    samples = read_samples(data, part, None, known)
    assert all(as_file(sample.source).is_file() for sample in samples)
    return {as_file(sample.source).name: sample.label for sample in samples}
