"""The public pieces, used as a user's own program would."""

import pytest
import torch
from pydantic import BaseModel
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from support import TINY, same_weights
from torch import nn

import openset
from openset.config.methods import FILTERS, HEADS


class Sharpness(BaseModel):
    sharpness: float = 1.0


class NearestMean(openset.Head):
    options_schema = Sharpness

    def __init__(self, task, options):
        super().__init__(task, options)
        self.declare("means")

    def fit(self, embeddings, labels):
        self.means = torch.stack(
            [embeddings[labels == c].mean(0) for c in range(self.task.n_classes)]
        )

    def forward(self, embeddings):
        distances = (embeddings[:, None] - self.means).norm(dim=2)
        return openset.HeadOutput(
            (-self.options.sharpness * distances).softmax(1), distances.amin(1)
        )


class DistanceToMean(openset.Filter):
    def __init__(self, task, options):
        super().__init__(task, options)
        self.declare("mean")

    def fit(self, embeddings):
        self.mean = embeddings.mean(0)

    def forward(self, embeddings):
        return (embeddings - self.mean).norm(dim=1)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(HEADS, "registered", {})
    monkeypatch.setattr(FILTERS, "registered", {})
    openset.register_head("nearest-mean", NearestMean)
    openset.register_filter("mean", DistanceToMean)


def own_backbone():
    return nn.Sequential(nn.Conv2d(3, 12, 3), nn.ReLU())


def own_trainer(folder, **options):
    return Trainer(
        accelerator="cpu", max_epochs=4, default_root_dir=folder, log_every_n_steps=1, **options
    )


@pytest.mark.parametrize("mode", ["scratch", "frozen"])
def test_own_head_filter_backbone_and_trainer(photos, tmp_path, mode):
    module = openset.OpenSetModule(
        backbone=own_backbone(),
        mode=mode,
        head="nearest-mean",
        filter="mean",
        custom={"nearest-mean": {"sharpness": 3}},
    )
    trainer = own_trainer(tmp_path)
    trainer.fit(module, openset.OpenSetDataModule(photos))
    trainer.save_checkpoint(tmp_path / "model.ckpt")

    loaded = openset.load(tmp_path / "model.ckpt", backbone=own_backbone(), device="cpu")
    assert loaded.pipeline.head.options.sharpness == 3
    assert loaded.predict(photos / "test") == module.model.predict(photos / "test")
    assert openset.evaluate(loaded, photos).metrics["closed_accuracy"] > 0.9
    with pytest.raises(openset.OpenSetError, match="backbone=module"):
        openset.load(tmp_path / "model.ckpt")

    reopened = openset.OpenSetModule.load_from_checkpoint(
        tmp_path / "model.ckpt", backbone=own_backbone()
    )
    images = torch.rand(5, 3, 24, 24)
    (verdicts,) = trainer.predict(reopened, torch.utils.data.DataLoader(images, batch_size=5))
    assert torch.equal(verdicts.score, loaded(images).score)


def test_the_trainers_latest_checkpoint_is_the_finished_model(photos, tmp_path):
    module, trainer = openset.OpenSetModule(TINY), own_trainer(tmp_path)
    trainer.fit(module, openset.OpenSetDataModule(photos))
    assert same_weights(
        openset.load(trainer.checkpoint_callback.best_model_path, device="cpu"), module.model
    )


def test_a_checkpoint_from_the_middle_is_refused_and_can_be_finished(photos, tmp_path):
    best = ModelCheckpoint(monitor="val_loss")
    own_trainer(tmp_path, callbacks=[best]).fit(
        openset.OpenSetModule(TINY), openset.OpenSetDataModule(photos)
    )
    with pytest.raises(openset.OpenSetError, match="--from"):
        openset.load(best.best_model_path)
    finished = openset.train(photos, source=best.best_model_path)
    assert openset.evaluate(finished, photos).metrics["closed_accuracy"] > 0.9


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(openset.OpenSetError, match="built-in"):
        openset.register_head("doc", NearestMean)


def test_a_head_declares_what_it_can_do(photos, frozen):
    class Published(NearestMean):
        has_published_rule = is_always_confident = needs_two_classes = True

        def forward(self, embeddings):
            output = super().forward(embeddings)
            return output._replace(rejected=output.score > -1)

    openset.register_head("published", Published)
    with pytest.raises(openset.OpenSetError, match="no published rule"):
        openset.train(photos, frozen, head="nearest-mean", threshold="published")
    with pytest.raises(openset.OpenSetError, match="confidence is high"):
        openset.train(photos, frozen, head="published", threshold=0.9)
    model = openset.train(photos, frozen, head="published", threshold="published")
    assert {p.rejected_by for p in model.predict(photos / "test")} == {"head"}
    assert openset.info(openset.train(photos, frozen, head="published", known=["red"]))["setting"]


def test_a_frozen_run_needs_no_trainer(photos, frozen, monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", None)
    assert openset.train(photos, frozen).classes == ["blue", "green", "red"]
