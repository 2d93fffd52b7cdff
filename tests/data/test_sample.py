import hashlib
from dataclasses import replace

import numpy as np
import pytest
from support import picture

from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.sample import Sample
from openset.engine.decoder import Decoder

IMAGES = Images(Preprocessing(16))


@pytest.fixture
def whole(tmp_path):
    picture("red", np.random.default_rng(0)).save(file := tmp_path / "red.png")
    return Sample("red.png", file)


def digest(sample):
    """As the engine has it, which must be as the check before training has it."""
    found = Decoder(IMAGES, checks=True).decode(sample)[1].digest
    assert IMAGES.check([sample])[0].digests == [found]
    return found


def test_a_whole_file_has_the_hash_of_its_bytes(whole):
    first_bits = hashlib.sha256(whole.source.read_bytes()).digest()[:8]
    assert digest(whole) == int.from_bytes(first_bits, "big", signed=True)


def test_each_frame_and_box_of_a_source_is_another_input(whole):
    frames, boxes = (None, 0, 1), (None, (0, 0, 8, 8), (0, 0, 8, 8.5))
    parts = [replace(whole, frame=frame, box=box) for frame in frames for box in boxes]
    assert len({digest(part) for part in parts}) == 9
    assert parts[1].digest(1) != parts[1].digest(2)


def test_the_name_and_the_type_of_a_coordinate_are_no_part_of_the_identity(whole):
    other = replace(whole, name=7, box=tuple(np.float32([0, 0, 8, 8])))
    assert digest(other) == digest(replace(whole, box=(0, 0, 8, 8)))
