"""The public pieces, used as a user's own program would."""

import pytest
import torch
from pydantic import BaseModel
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from support import TINY, same_weights
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import openset
from openset.config.methods import FILTERS, HEADS
from openset.engine import torch_runtime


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
    every = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    own_trainer(tmp_path, callbacks=[every]).fit(
        openset.OpenSetModule(TINY), openset.OpenSetDataModule(photos)
    )
    with pytest.raises(openset.OpenSetError, match="--from"):
        openset.load(tmp_path / "epoch=2.ckpt")
    finished = openset.train(photos, source=tmp_path / "epoch=2.ckpt")
    assert openset.evaluate(finished, photos).metrics["closed_accuracy"] > 0.9


@pytest.mark.parametrize("mode", ["min", "max"])  # the worst epoch is an early one
def test_the_best_checkpoint_is_a_finished_model_of_its_own_epoch(photos, tmp_path, mode):
    best = ModelCheckpoint(monitor="val_loss", mode=mode)
    module, trainer = openset.OpenSetModule(TINY), own_trainer(tmp_path, callbacks=[best])
    data = openset.OpenSetDataModule(photos)
    trainer.fit(module, data)
    # The examples that choose an epoch are not those that calibrate it.
    assert openset.info(module.model)["splits"].keys() == {"train", "validation", "calibration"}
    same_split = openset.train(photos, TINY, training={"validation_share": 0.1})
    assert same_weights(module.model.encoder, same_split.encoder)

    metrics = openset.evaluate(best.best_model_path, photos).metrics
    assert metrics["known_rejected"] < 0.2
    (tested,) = trainer.test(module, data, ckpt_path="best")
    assert tested["test_auroc"] == pytest.approx(metrics["auroc"], abs=1e-3)
    (validated,) = trainer.validate(module, data, ckpt_path="best")
    assert validated["val_loss"] == pytest.approx(float(best.best_model_score), abs=1e-4)


@pytest.mark.parametrize("kind", ["loaded", "frozen", "other head"])
def test_validate_test_and_predict(model_file, photos, frozen, tmp_path, kind):
    trainer, data = own_trainer(tmp_path), openset.OpenSetDataModule(photos)
    if kind == "loaded":
        module = openset.OpenSetModule.load_from_checkpoint(model_file)
    else:
        module = openset.OpenSetModule(frozen if kind == "frozen" else TINY | {"head": "knn"})
        trainer.fit(module, data)
    assert trainer.validate(module, data)[0]["val_accuracy"] > 0.9

    metrics = openset.evaluate(module.model, photos).metrics
    expected = {f"test_{name}": v for name, v in metrics.items() if isinstance(v, float)}
    assert trainer.test(module, data) == [pytest.approx(expected, abs=1e-3)]
    rows = [row for batch in trainer.predict(module, data) for row in batch]
    assert rows == [vars(p) for p in module.model.predict(photos / "test")]


def test_test_takes_a_loader_of_the_user_s_own(model_file, photos, tmp_path):
    module = openset.OpenSetModule.load_from_checkpoint(model_file)
    steps = transforms.Compose([transforms.Resize(16, 3), transforms.ToTensor()])
    numbers = [0, 1, -1, 2]  # blue, green, pink and red
    dataset = ImageFolder(photos / "test", steps, numbers.__getitem__)
    (tested,) = own_trainer(tmp_path).test(module, torch.utils.data.DataLoader(dataset, 7))
    assert tested["test_auroc"] == pytest.approx(
        openset.evaluate(model_file, photos).metrics["auroc"], abs=1e-3
    )


@pytest.mark.parametrize("calibrated_in", [torch.float32, torch.bfloat16])
def test_the_model_and_not_the_trainer_sets_the_precision(
    model_file, photos, tmp_path, monkeypatch, calibrated_in
):
    rounds = calibrated_in == torch.bfloat16
    monkeypatch.setattr(torch_runtime, "has_fast_bfloat16", lambda device: rounds)
    monkeypatch.setattr(torch_runtime, "_LARGE_NETWORK", 0)
    module, seen = openset.OpenSetModule.load_from_checkpoint(model_file), set()
    first = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    first.register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
    trainer = own_trainer(tmp_path, precision="32-true" if rounds else "bf16-mixed")
    own = torch.utils.data.DataLoader([(torch.rand(3, 16, 16), label) for label in (0, 1)], 2)
    for run in (trainer.validate, trainer.test, trainer.predict):
        for data in (openset.OpenSetDataModule(photos), own):
            seen.clear()
            run(module, data)
            assert seen == {calibrated_in}, (run.__name__, data)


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


def test_a_trainer_may_clip_gradients_in_mixed_precision(photos, tmp_path):
    module = openset.OpenSetModule(TINY)
    trainer = own_trainer(tmp_path, precision="bf16-mixed", gradient_clip_val=1.0)
    trainer.fit(module, openset.OpenSetDataModule(photos))
    assert openset.evaluate(module.model, photos).metrics["closed_accuracy"] > 0.9
