import pytest
import torch
from pytorch_lightning import Trainer
from support import TINY

import openset
from openset.config.methods import FILTERS, HEADS

PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize(
        "device",
        [
            pytest.param(name, marks=pytest.mark.skipif(not found, reason=f"no {name}"))
            for name, found in PRESENT.items()
        ],
    ),
]


def assert_agree(first, second):
    assert [p.score for p in first] == pytest.approx([p.score for p in second], abs=0.1, rel=0.05)


def test_a_model_trained_on_the_device_runs_on_the_cpu(device, photos, tmp_path):
    path = tmp_path / "model.ckpt"
    model = openset.train(photos, TINY, output=path, device=device, training={"epochs": 12})
    assert model.device.type == device
    assert all(t.is_cpu for t in torch.load(path, weights_only=True)["state_dict"].values())
    assert openset.evaluate(model, photos).metrics["closed_accuracy"] > 0.9
    assert_agree(
        model.predict(photos / "test"), openset.load(path, device="cpu").predict(photos / "test")
    )


def test_the_residual_network_learns_with_every_augmentation(device, photos):
    """On CUDA, a graph holds this step."""
    changes = {"flip": True, "light": 0.5, "colour": 0.2, "turns": 0.3}
    settings = {"backbone": "small-resnet", "augment": changes, "training": {"epochs": 12}}
    model = openset.train(photos, TINY, device=device, **settings)
    assert openset.evaluate(model, photos).metrics["closed_accuracy"] > 0.9


def test_finetuning_and_a_user_s_trainer(device, photos, frozen, tmp_path):
    module = openset.OpenSetModule(frozen, mode="finetune")
    data = openset.OpenSetDataModule(photos)
    trainer = Trainer(accelerator=device, devices=1, max_epochs=3, default_root_dir=tmp_path)
    trainer.fit(module, data)
    assert trainer.test(module, data)[0]["test_closed_accuracy"] > 0.9


@pytest.mark.parametrize(
    "method",
    [*({"head": h} for h in HEADS.names), *({"filter": f} for f in FILTERS.names)],
    ids=str,
)
def test_every_method_scores_as_on_the_cpu(device, photos, frozen, method):
    model = openset.train(photos, frozen, device=device, **method)
    assert_agree(model.predict(photos / "test"), model.cpu().predict(photos / "test"))
