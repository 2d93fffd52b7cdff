import json

import numpy as np
import pytest
import torch
from support import ROOT, write_classes

import openset

RELEASED_IDS = json.loads((ROOT / "tests/model/released/ids.json").read_text())


def test_each_command_names_its_parent(model, photos, tmp_path):
    model.save(tmp_path / "copy.ckpt")
    assert openset.load(tmp_path / "copy.ckpt").id == model.id
    made = {
        "calibrate --reject-rate": openset.calibrate(model, reject_rate=0.2),
        "calibrate": openset.calibrate(model, photos / "test"),
        "learn": openset.learn(model, photos / "test").model,
        "train --from": openset.train(photos, source=model, head="softmax"),
    }
    for command, child in made.items():
        assert [openset.info(child)[key] for key in ("parent", "made_by")] == [model.id, command]
    assert len({model.id, *(child.id for child in made.values())}) == 5
    assert [openset.info(model)[key] for key in ("parent", "made_by")] == [None, "train"]


@pytest.mark.parametrize("name", RELEASED_IDS)
def test_a_released_file_keeps_its_id(name):
    """Its children hold that ID as their parent's."""
    assert openset.load(ROOT / f"tests/model/released/{name}.ckpt").id == RELEASED_IDS[name]


def test_in_a_notebook(model, photos, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"")
    inputs = [photos / "test", tmp_path / "broken.png"]
    predictions, embeddings = model.predict(inputs), model.embed(inputs)
    frame = predictions.to_frame()
    assert frame["status"].tolist() == [p.status for p in predictions]
    assert embeddings.shape == (81, model.n_features)
    assert np.isnan(embeddings).any(1).tolist() == [False] * 80 + [True]
    scores = model.pipeline.predict(torch.from_numpy(embeddings[:80])).score
    assert scores.tolist() == pytest.approx(frame["score"][:80].tolist(), abs=1e-3)

    results = {
        model.id: model,
        "1 error": predictions,
        "60 known and 20 unknown": openset.evaluate(model, photos),
        "cluster": openset.discover(model, photos / "test"),
        "added yellow": openset.learn(model, write_classes(tmp_path / "new", {"yellow": 9})),
    }
    for words, result in results.items():
        assert words in repr(result)
        assert len(repr(result).replace(str(photos), "")) < 300
