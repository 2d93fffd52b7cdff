import numpy as np
import pytest
from PIL import Image
from support import KNOWN, same_weights, write_classes

import openset


def dim_photos(root, seed):
    for file in write_classes(root, dict.fromkeys(KNOWN, 70), seed).glob("*/*"):
        Image.fromarray((np.array(Image.open(file)) * 0.35).astype(np.uint8)).save(file)
    return root


def test_field_images_restore_the_rate(model, model_file, tmp_path):
    field, later = dim_photos(tmp_path / "field", 5), dim_photos(tmp_path / "later", 6)
    write_classes(field, {"pink": 30})
    recalibrated = openset.calibrate(model, field, reject_rate=0.1)
    assert openset.evaluate(model, later).metrics["known_rejected"] > 0.4
    assert 0.02 < openset.evaluate(recalibrated, later).metrics["known_rejected"] < 0.18
    assert len(recalibrated.pipeline.calibration.scores) == 210
    assert same_weights(model, openset.load(model_file, device="cpu"))
    assert openset.evaluate(recalibrated, field).metrics["n_known"] == 0


def test_training_images_are_refused_and_the_test_part_is_not_read(model, photos):
    with pytest.raises(openset.OpenSetError, match="trained or calibrated on all 150"):
        openset.calibrate(model, photos)


def test_the_part_set_aside_for_evaluation_is_not_used_up(photos, frozen):
    model = openset.train(photos / "train", frozen, hold_out=1)
    with pytest.raises(openset.OpenSetError, match="give new ones"):
        openset.calibrate(model, photos / "train")
