import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from openset import OpenSetError
from openset.data.images.reading import read_pixels
from openset.wrapping.preprocessing import preprocessing_of
from openset.wrapping.written_transform import parse_transform

NORMALISE = v1.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
LANCZOS = v1.InterpolationMode.LANCZOS


@pytest.mark.parametrize(
    ("steps", "levels"),
    [
        ([v1.Resize(73), v1.CenterCrop(64), v1.ToTensor(), NORMALISE], 0),
        ([v1.Resize(32), v1.CenterCrop(32), v1.ToTensor()], 0),
        ([v1.Resize((40, 40), LANCZOS), v1.CenterCrop(33), v1.ToTensor(), NORMALISE], 0),
        ([v1.Grayscale(3), v1.Resize((28, 28)), v1.ToTensor(), NORMALISE], 0),
        ([v1.Resize((20, 20)), v1.PILToTensor(), lambda image: image.float()], 0),
        ([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize((30, 30))], 1),
    ],
)
def test_the_stored_steps_give_the_transforms_pixels(steps, levels):
    transform, rng = v1.Compose(steps), np.random.default_rng(1)
    found = preprocessing_of(transform, 50, grey=False)
    mean, std = (np.array(values) for values in (found.mean, found.std))
    for size in [(640, 481), (97, 203), (55, 55), (131, 100)]:
        picture = Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8))
        picture.save(file := io.BytesIO(), "JPEG")
        theirs = 255 * (transform(Image.open(file)).permute(1, 2, 0).numpy() * std + mean)
        assert np.abs(read_pixels(file.getvalue(), found) - theirs).max() <= levels + 0.05


def test_a_transform_that_does_not_resize_takes_the_datas_size():
    assert preprocessing_of(v1.ToTensor(), 28, grey=False).size == 28


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v1.Resize((32, 32)), v1.RandomHorizontalFlip(), v1.ToTensor()], "random"),
        ([v1.Resize((32, 48)), v1.ToTensor()], "square"),
        ([v1.Resize(32), v1.ToTensor()], "square"),
        ([v1.Resize((32, 32))], "end in a tensor"),
        ([v1.Resize((32, 32)), v1.ToTensor(), lambda image: image.flip(0)], "could not repeat"),
        ([v1.CenterCrop(32), v1.Pad(2), v1.ToTensor()], "could not repeat"),
    ],
)
def test_what_a_model_file_cannot_repeat_is_refused(steps, message):
    with pytest.raises(OpenSetError, match=message):
        preprocessing_of(v1.Compose(steps), 50, grey=False)


@pytest.mark.parametrize(
    "text", ["print('ran')", "Resize(SIZE)", "Resize(", "", "Resize(2 ** 9)", "224"]
)
def test_a_written_transform_runs_nothing(text, capsys):
    with pytest.raises(OpenSetError, match="cannot read the transform"):
        parse_transform(text)
    assert not capsys.readouterr().out
