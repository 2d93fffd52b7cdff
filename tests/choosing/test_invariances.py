"""A default augmentation must never turn one class into another."""

import numpy as np
import pytest
import torch
from support import TINY

import openset
from openset.choosing.invariances import InvarianceProbe

SIDE, GREY = 24, (0.9, 0.9, 0.9)
ROWS, COLUMNS = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
# Each is its own mirror image, has a top, and is no other one turned.
TEE = (abs(ROWS + 0.5) < 0.15) & (abs(COLUMNS) < 0.6) | (abs(COLUMNS) < 0.15) & (abs(ROWS) < 0.6)
DOME = (np.hypot(ROWS - 0.3, COLUMNS) < 0.7) & (ROWS < 0.3)
RING, DISC = abs(np.hypot(ROWS, COLUMNS) - 0.5) < 0.12, np.hypot(ROWS, COLUMNS) < 0.4


def drawn(*classes, count=60):
    """Each class is a shape and its colour, somewhere on a noisy ground."""
    rng, pictures = np.random.default_rng(0), []
    for shape, colour in classes:
        for _ in range(count):
            mask = np.roll(shape, rng.integers(-2, 3, 2), (0, 1))[..., None]
            pictures.append(np.where(mask, colour, 0.2) + rng.normal(0, 0.08, (SIDE, SIDE, 3)))
    return np.clip(pictures, 0, 1), np.arange(len(classes)).repeat(count)


def probe_of(pictures, labels):
    thumbnails = torch.from_numpy(pictures).permute(0, 3, 1, 2).float()
    return InvarianceProbe(thumbnails, labels, np.arange(len(labels)))


def harmful(probe):
    tests = "ignores_mirroring", "ignores_light", "ignores_colour", "turns_are_new"
    return {name.rpartition("_")[2] for name in tests if not getattr(probe, name)()}


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([(TEE, GREY), (DOME, GREY)], set()),
        ([(TEE.T, GREY), (TEE.T[:, ::-1], GREY), (DOME, GREY)], {"mirroring", "new"}),
        ([(TEE, GREY), (TEE[::-1], GREY), (DOME, GREY)], {"new"}),
        ([(RING, GREY), (DISC, GREY)], {"new"}),
        ([(TEE, (0.9, 0.5, 0.1)), (TEE, (0.5, 0.9, 0.1)), (DOME, GREY)], {"colour", "light"}),
    ],
    ids=["shapes", "left and right", "up and down", "no top", "ripe and unripe"],
)
def test_the_probe_finds_the_change_that_destroys_a_class(classes, expected):
    assert harmful(probe_of(*drawn(*classes))) == expected


def test_classes_that_differ_in_light_alone():
    pictures, labels = drawn((TEE, GREY), (TEE, GREY), (DOME, GREY))
    pictures[labels == 1] *= 0.6
    assert harmful(probe_of(pictures, labels)) == {"light"}


@pytest.mark.parametrize("count", [1, 2, 60])
def test_nothing_is_safe_for_classes_that_the_probe_cannot_tell_apart(count):
    assert len(harmful(probe_of(*drawn((TEE, GREY), (TEE, GREY), count=count)))) == 4


def trained_on(*classes, **settings):
    pictures, labels = drawn(*classes)
    data = (255 * pictures).astype(np.uint8), labels
    return openset.train(data, TINY, calibration={"burst_cut": 0}, **settings), data


def test_training_follows_the_probe_and_the_user(caplog):
    sides = (TEE.T, GREY), (TEE.T[:, ::-1], GREY)
    with caplog.at_level("INFO", "openset"):
        model, (pictures, labels) = trained_on(*sides, augment={"colour": 0.2})
    assert (model.config.augment.flip, model.config.augment.colour) == (False, 0.2)
    assert "training avoids them: mirror images." in caplog.text
    assert np.mean([int(p.nearest) for p in model.predict(pictures)] == labels) > 0.95

    model, _ = trained_on((TEE, GREY), (DOME, GREY), training={"epochs": 1})
    chosen = model.config.augment
    assert (chosen.flip, chosen.colour, chosen.turns) == (True, 1, 0)
    assert model.modality.preprocessing.mirrored


def test_a_long_run_on_large_classes_gets_turns(monkeypatch):
    monkeypatch.setattr("openset.planning.recipe._TURNS_FROM_EPOCHS", 12)
    monkeypatch.setattr("openset.planning.recipe._LARGE_CLASS", 30)
    model, (pictures, _) = trained_on((TEE, GREY), (DOME, GREY), training={"epochs": 12})
    assert model.config.augment.turns == 0.6
    assert model.pipeline.head.linear.out_features == 2
    upright, turned = (
        np.mean(
            [p.status == "unknown" for p in model.predict(np.rot90(pictures, k, (1, 2)).copy())]
        )
        for k in (0, 2)
    )
    assert upright < 0.1 < 0.8 < turned
