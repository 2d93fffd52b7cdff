import sys

import numpy as np
import pytest
import torch
from tiny_siglip import PAINTS, painted

import openset
from openset import OpenSetError
from openset.backbones import siglip
from openset.backbones.texts import Texts

KNOWN = ["red", "green", "blue", "white"]


def test_embeddings_are_those_of_transformers(tiny_siglip, paints):
    from transformers import SiglipModel

    model = openset.train(paints, backbone="siglip2", known=KNOWN, device="cpu")
    pixels = painted("red", 3, np.random.default_rng(0))
    theirs = SiglipModel.from_pretrained(tiny_siglip).vision_model
    expected = theirs(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    embeddings = torch.from_numpy(model.runtime.run(pixels).embeddings)
    torch.testing.assert_close(embeddings, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"mode": "finetune", "image_size": 48, "training": {"epochs": 1}}], ids=str
)
def test_it_is_saved_opened_offline_and_exported(tiny_siglip, paints, tmp_path, settings):
    trained = openset.train(paints, settings, backbone="siglip2", known=KNOWN, device="cpu")
    trained.save(tmp_path / "model.ckpt")
    siglip.REPOSITORY = str(tmp_path / "gone")  # the fixture puts it back
    model = openset.load(tmp_path / "model.ckpt", device="cpu")
    assert model.predict(paints / "test") == trained.predict(paints / "test")
    assert openset.evaluate(model, paints).metrics["auroc"] > 0.9
    if settings:  # an export takes long
        return

    openset.export(model, tmp_path / "model.onnx")
    exported, own = (
        [p.score for p in one.predict(paints / "test")]
        for one in (openset.load(tmp_path / "model.onnx"), model)
    )
    np.testing.assert_allclose(exported, own, rtol=0.01, atol=0.02)


def test_the_published_file_serves_as_weights(tiny_siglip, paints):
    weights = tiny_siglip / "model.safetensors"
    given, fetched = (
        openset.train(paints, backbone="siglip2", known=KNOWN, weights=w) for w in (weights, None)
    )
    torch.testing.assert_close(given.encoder.state_dict(), fetched.encoder.state_dict())


def test_the_missing_extra_is_named(paints, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(OpenSetError, match=r'pip install "\.\[siglip\]"'):
        openset.train(paints, backbone="siglip2")


def test_texts_ignore_case_and_come_from_the_cache(tiny_siglip, monkeypatch):
    def vectors(names):
        return Texts(siglip.SiglipTexts, openset.Config(), torch.device("cpu")).of_names(names)

    first = vectors(list(PAINTS))
    torch.testing.assert_close(vectors(["RED", "Green"]), first[:2])
    monkeypatch.setattr(siglip, "REPOSITORY", str(tiny_siglip / "gone"))
    assert torch.equal(vectors(list(PAINTS)), first)
    with pytest.raises(OpenSetError, match="could not get the weights"):
        vectors(["mauve"])
