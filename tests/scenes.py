"""Pictures and videos of coloured squares, and their boxes in each format."""

import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from support import KNOWN, picture

WIDTH, HEIGHT, SIDE = 160, 100, 24


def scene(objects, rng, size=(WIDTH, HEIGHT)):
    """Each object is a colour, and the left and top of its box."""
    whole = Image.fromarray(rng.normal(128, 25, (*size[::-1], 3)).clip(0, 255).astype(np.uint8))
    for colour, left, top in objects:
        whole.paste(picture(colour, rng, SIDE), (left, top))
    return whole


def box_at(left, top):
    return left, top, left + SIDE, top + SIDE


def write_scenes(folder, count, colours=KNOWN, seed=0):
    """Gives each file's name, with its labels and boxes."""
    rng, found = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        objects = [
            (str(colour), 4 + 38 * place + int(rng.integers(8)), int(rng.integers(4, 70)))
            for place, colour in enumerate(rng.permutation(colours))
        ]
        scene(objects, rng).save(folder / (name := f"s{seed}-{number}.png"))
        found[name] = [(colour, box_at(left, top)) for colour, left, top in objects]
    return found


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def as_coco(found, size=(WIDTH, HEIGHT), prefix=""):
    names = sorted({label for own in found.values() for label, _ in own})
    images = [
        {"id": n, "file_name": prefix + name, "width": size[0], "height": size[1]}
        for n, name in enumerate(found)
    ]
    annotations = [
        {"image_id": n, "category_id": 7 + names.index(label), "bbox": [x, y, r - x, b - y]}
        for n, own in enumerate(found.values())
        for label, (x, y, r, b) in own
    ]
    categories = [{"id": 7 + n, "name": name} for n, name in enumerate(names)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def as_voc(own, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{r}</xmax>"
        f"<ymax>{b}</ymax></bndbox></object>"
        for label, (x, y, r, b) in own
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>before.jpg</filename>{stated}{objects}</annotation>"


def as_yolo(own, size=(WIDTH, HEIGHT)):
    w, h = size
    return "".join(
        f"{KNOWN.index(label)} {(x + r) / 2 / w:.6f} {(y + b) / 2 / h:.6f} "
        f"{(r - x) / w:.6f} {(b - y) / h:.6f}\n"
        for label, (x, y, r, b) in own
    )


def as_list(found, header="path,label,xmin,ymin,xmax,ymax", form=lambda *box: box):
    rows = (
        ",".join(map(str, [name, label, *form(*box)]))
        for name, own in found.items()
        for label, box in own
    )
    return "\n".join([header, *rows])


def write_video(path, pictures, fps=10, rotation=0, options=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", Fraction(fps), {"crf": "8", "g": "12"})
        stream.width, stream.height = pictures[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for one in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(one)))
        container.mux(stream.encode())
    return path


def film(colours, seed=0):
    """A frame for each colour."""
    rng = np.random.default_rng(seed)
    return [picture(colour, rng) for colour in colours]
