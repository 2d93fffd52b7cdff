import json
import sys
from functools import partial

import pytest
import torch
from own_networks import Features, Noting
from pytorch_lightning import Callback
from support import TINY, same_weights
from torch.utils.data import DataLoader, Subset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import openset
from openset import OpenSetError
from openset.config import networks
from openset.config.merging import make_config, parse_assignments
from openset.training.lightning.trainer import Epochs

RECIPE = """
network:
  class_path: own_networks.Features
  init_args: {width: 12}
training:
  epochs: 4
  batch_size: 16
  workers: 0
  transforms:
    - class_path: torchvision.transforms.v2.RandomResizedCrop
      init_args: {size: 20, scale: [0.7, 1]}
    - class_path: torchvision.transforms.v2.RandAugment
      init_args: {magnitude: 2}
    - torchvision.transforms.ToTensor
    - class_path: torchvision.transforms.Normalize
      init_args: {mean: [0.5, 0.4, 0.5], std: [0.3, 0.3, 0.2]}
  loss:
    class_path: torch.nn.CrossEntropyLoss
    init_args: {label_smoothing: 0.1}
  optimizer:
    class_path: torch.optim.SGD
    init_args: {lr: 5e-2, momentum: 0.9, nesterov: true}
  lr_scheduler:
    class_path: torch.optim.lr_scheduler.CosineAnnealingLR
    init_args: {T_max: 4}
  logger:
    class_path: pytorch_lightning.loggers.TensorBoardLogger
    init_args: {save_dir: secret-logs, name: "007", version: 0}
  callbacks:
    - pytorch_lightning.callbacks.LearningRateMonitor
"""


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(networks, "REGISTERED", {})
    Noting.given.clear()


@pytest.mark.device
def test_a_recipe_trains_resumes_and_predicts(run, photos, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (tmp_path / "recipe.yaml").write_text(RECIPE)
    train = "train", photos, "-c", "recipe.yaml", "-o"
    assert run(*train, "whole.ckpt").status == 0
    events = EventAccumulator(str(tmp_path / "secret-logs/007/version_0")).Reload()
    assert [event.value for event in events.Scalars("lr-SGD")] == pytest.approx(
        [0.05, 0.0427, 0.025, 0.0073], abs=1e-4
    )

    save = Epochs.on_train_epoch_end

    def interrupted(self, trainer, module):
        self._next_save = 0
        save(self, trainer, module)
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Epochs, "on_train_epoch_end", interrupted)
        assert run(*train, "resumed.ckpt").status == 130
    other = "--set", "training.optimizer.init_args.lr=0.1"
    assert "other settings" in run(*train, "resumed.ckpt", "--resume", *other).err
    assert "Epoch 1/" not in run(*train, "resumed.ckpt", "--resume").err
    whole, resumed = (
        openset.load(f"{n}.ckpt", backbone=Features(12)) for n in ("whole", "resumed")
    )
    assert same_weights(whole, resumed)
    steps = whole.modality.preprocessing
    assert (steps.size, steps.mean) == (20, (0.5, 0.4, 0.5))
    assert not any(whole.config.augment.model_dump().values())

    for named in ("own_networks.Features", "recipe.yaml"):
        outcome = run("predict", "whole.ckpt", photos / "test/red", "--network", named)
        assert outcome.out.count(",known,red,") >= 15
    assert "secret" not in run("info", "whole.ckpt", "--json").out


def test_opening_a_model_imports_nothing_that_it_names(photos, tmp_path, monkeypatch):
    from pytorch_lightning import Trainer

    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    path, planted = tmp_path / "m.ckpt", {"class_path": "planted.Part"}
    openset.train(photos, backbone=Features(), training={"epochs": 1}, output=path)
    content = torch.load(path)
    config = content["openset"]["config"]
    config["network"] = planted | {"init_args": {"activation": planted}}
    config["training"] |= {"optimizer": planted, "callbacks": [planted]}
    torch.save(content, path)

    with pytest.raises(OpenSetError, match=r"--network planted\.Part"):
        openset.load(path)
    openset.register_network(Features)
    with pytest.raises(OpenSetError, match="name further classes"):
        openset.load(path)
    module = openset.OpenSetModule.load_from_checkpoint(path, backbone=Features())
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    with pytest.raises(OpenSetError, match="nothing that it names is imported"):
        trainer.fit(module, openset.OpenSetDataModule(photos))
    assert "planted" not in sys.modules


def assert_changed_in_each_epoch(model, epochs):
    trained = [given for given in Noting.given.values() if len(given) >= epochs - 1]
    assert 90 <= len(trained) <= openset.info(model)["splits"]["train"] + 3  # and the test pictures
    assert sum(len(set(given)) == len(given) for given in trained) > 0.9 * len(trained)


def test_objects_from_python(photos):
    class Counting(Callback):
        batches = 0

        def on_train_batch_end(self, *arguments):
            self.batches += 1

    def mixed(batch):
        return v2.MixUp(num_classes=3)(*default_collate(batch))

    counting, made = Counting(), []
    training = {
        "epochs": 3,
        "transforms": Noting(),
        "loader": lambda dataset: DataLoader(dataset, 50, shuffle=True, collate_fn=mixed),
        "loss": torch.nn.functional.cross_entropy,
        "optimizer": lambda weights: made.append(torch.optim.Adam(weights, 0.03)) or made[0],
        "lr_scheduler": partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5),
        "lr_interval": "step",
        "callbacks": [counting],
    }
    model = openset.train(photos, backbone=Features(), training=training)
    assert counting.batches == 9
    assert made[0].param_groups[0]["lr"] == pytest.approx(0.03 / 2**9)
    assert_changed_in_each_epoch(model, 3)
    json.dumps(openset.info(model))


@pytest.mark.parametrize(
    "wrapped", [lambda data: data, lambda data: DataLoader(Subset(data, range(149)), 12)]
)
def test_a_data_sets_own_transform_runs_in_every_epoch(photos, wrapped):
    dataset = ImageFolder(photos / "train", transform=Noting())
    model = openset.train(wrapped(dataset), TINY, training={"workers": 0})
    assert_changed_in_each_epoch(model, 4)
    assert isinstance(dataset.transform, Noting)
    with pytest.raises(OpenSetError, match="would flatter it"):  # it knows the plain files
        openset.evaluate(model, {"blue": sorted((photos / "train/blue").iterdir())})


def test_a_callback_that_watches_gets_validation_examples_of_its_own(photos):
    stopping = {"class_path": "pytorch_lightning.callbacks.EarlyStopping"}
    stopping["init_args"] = {"monitor": "val_loss", "min_delta": 9, "patience": 1}
    model = openset.train(photos, TINY, training={"callbacks": stopping})
    assert len(model.history.curves) == 2
    assert "validation" in openset.info(model)["splits"]


def test_arguments_keep_their_types_and_belong_to_their_class():
    first = {"training": {"optimizer": {"class_path": "a.B", "init_args": {"x": 1}}}}
    more = parse_assignments(["training.optimizer.init_args.y=[1e-3, '07', true, null, z]"])
    assert make_config(first, more).training.optimizer.init_args == {
        "x": 1,
        "y": [0.001, "07", True, None, "z"],
    }
    other = parse_assignments(["training.optimizer.class_path=a.C"])
    assert make_config(first, other).training.optimizer.init_args == {}


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"optimizer": "SGD"}, "names its module"),
        ({"optimizer": "torch.optim.SDG"}, "cannot import torch.optim.SDG"),
        (
            {"optimizer": {"class_path": "torch.optim.SGD", "lr": 1}},
            "only class_path and init_args",
        ),
        ({"optimizer": {"class_path": "torch.optim.SGD", "init_args": {"rate": 1}}}, "'rate'"),
        ({"lr_scheduler": "torch.optim.lr_scheduler.CosineAnnealingLR"}, "T_max"),
        ({"callbacks": ["torch.nn.ReLU"]}, "is no Callback"),
        ({"transforms": "torch.nn.ReLU"}, "must take a PIL image"),
        ({"logger": "wandb"}, "csv, tensorboard, none"),
    ],
)
def test_refusals(photos, training, message):
    with pytest.raises(OpenSetError, match=message):
        openset.train(photos, TINY, training=training)
