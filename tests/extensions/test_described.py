import itertools
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, rejected_share, same_weights, write_classes

import openset
from openset import OpenSetError
from openset.config.options import DescribeOptions
from openset.extensions.described.descriptions import read_descriptions
from openset.extensions.described.gan import TfVaeGan

# A class is a flat colour, and its attributes are that colour's three values.
COLOURS = {f"{r}-{g}-{b}": (r, g, b) for r, g, b in itertools.product((40, 128, 215), repeat=3)}
DESCRIBED = ["40-215-128", "128-40-215", "215-128-40"]
SEEN = [name for name in COLOURS if name not in DESCRIBED]
GAN = {"describe": {"generator": "tfvaegan", "hidden": 48, "steps": 120, "learning_rate": 3e-3}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for part, (name, colour) in itertools.product(("train", "test"), COLOURS.items()):
        (root / part / name).mkdir(parents=True)
        for index in range(12):
            pixels = rng.normal(colour, 8) + rng.normal(0, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                root / part / name / f"{index}.png"
            )
    rows = (f"{name};{r},5;{g};{b}" for name, (r, g, b) in COLOURS.items())
    (root / "classes.csv").write_text("\n".join(["Class;red;green;blue", *rows]))
    return root


@pytest.fixture(scope="module")
def seen(data, frozen):
    return openset.train(data, frozen, known=SEEN, calibration={"folds": 2})


@pytest.fixture(scope="module")
def by_gan(seen, data):
    return openset.learn(seen, config=GAN, describe=data / "classes.csv").model


def accuracy(model, data, names):
    return np.mean(
        [p.nearest == name for name in names for p in model.predict(data / "test" / name)]
    )


def test_described_classes_outlive_a_change_of_the_other_classes(by_gan, data, tmp_path):
    more = write_classes(tmp_path, {"a-new-one": 5}, colours={"a-new-one": "pink"})
    files = [file for name in SEEN for file in sorted((data / "train" / name).iterdir())]
    seen_only = files, [file.parent.name for file in files]
    fewer = openset.train(seen_only, source=by_gan, known=[*SEEN[1:], *DESCRIBED[1:]])
    for model, names in ((openset.learn(by_gan, more).model, DESCRIBED), (fewer, DESCRIBED[1:])):
        assert model.described == names
        assert accuracy(model, data, names) > accuracy(by_gan, data, names) - 0.25


@pytest.mark.parametrize("generator", ["ridge", "tfvaegan"])
def test_described_classes_are_named_and_unknowns_still_rejected(seen, by_gan, data, generator):
    model = (
        by_gan
        if generator == "tfvaegan"
        else openset.learn(seen, describe=data / "classes.csv").model
    )
    assert model.described == DESCRIBED
    assert accuracy(model, data, DESCRIBED) > 0.6
    assert accuracy(model, data, SEEN) > 0.7
    assert (
        np.mean(
            [p.status == "unknown" for p in model.predict([data / "test" / name for name in SEEN])]
        )
        < 0.12
    )
    by_head_alone = deepcopy(model)
    by_head_alone.pipeline.described.likeness = None
    rejected, before = (
        sum(p.status == "unknown" for p in one.predict([data / "test" / n for n in DESCRIBED]))
        for one in (model, by_head_alone)
    )
    assert rejected < before / 2
    # These colours fill all that the tiny network can see, so the unknowns are embeddings.
    foreign = torch.rand(100, 32, generator=torch.Generator().manual_seed(0)) ** 4
    assert rejected_share(model.pipeline, foreign) > 0.95


@pytest.mark.parametrize("config", [None, GAN], ids=["ridge", "tfvaegan"])
def test_images_of_noise_are_rejected_as_before(data, frozen, tmp_path, config):
    # Without biases the network cannot tell strong noise from the faint noise of the grey class.
    weights, generator = torch.load(frozen["weights"]), torch.Generator().manual_seed(0)
    for name in weights:
        if name.endswith(".bias"):
            weights[name].normal_(0, 0.3, generator=generator)
    torch.save(weights, tmp_path / "biased.pt")
    settings = {"weights": tmp_path / "biased.pt", "known": SEEN, "calibration": {"folds": 2}}
    seen = openset.train(data, frozen, **settings)
    model = openset.learn(seen, config=config, describe=data / "classes.csv").model
    noise = 255 * np.random.default_rng(0).integers(0, 2, (20, 16, 16, 3), dtype=np.uint8)
    before, after = (
        np.mean([p.status == "unknown" for p in m.predict(noise)]) for m in (seen, model)
    )
    assert after > max(0.5, before - 0.2)


def test_it_is_an_ordinary_model(run, by_gan, data, tmp_path):
    by_gan.save("model.ckpt")
    assert openset.load("model.ckpt", device="cpu").predict(data / "test") == by_gan.predict(
        data / "test"
    )
    assert run("info", "model.ckpt").out.count("described") == 3
    openset.evaluate("model.ckpt", data, "out")
    assert (tmp_path / "out/report.html").read_text().count("(described)") == 3
    openset.export("model.ckpt", "model.onnx")
    assert accuracy(openset.load("model.onnx"), data, DESCRIBED) == accuracy(
        by_gan, data, DESCRIBED
    )


def test_real_images_replace_the_synthetic_ones(by_gan, data, tmp_path):
    (tmp_path / DESCRIBED[0]).symlink_to(data / "train" / DESCRIBED[0])
    model = openset.learn(by_gan, tmp_path).model
    assert model.described == DESCRIBED[1:]
    assert (model.stored.labels == model.classes.index(DESCRIBED[0])).sum() == 12
    assert accuracy(model, data, DESCRIBED[:1]) > 0.9
    assert accuracy(model, data, DESCRIBED[1:]) > 0.5


def test_the_command_with_the_papers_config_shortened(run, seen, data):
    seen.save("model.ckpt")
    short = ["--set", "describe.steps=2", "--set", "describe.hidden=32", "--set", "describe.rows=5"]
    outcome = run(
        "learn",
        "model.ckpt",
        "--describe",
        data / "classes.csv",
        "-c",
        ROOT / "configs/tfvaegan-paper.yaml",
        *short,
        "-o",
        "new.ckpt",
    )
    assert (outcome.status, outcome.out.count("(described)")) == (0, 3)
    assert "cannot be promised for classes that have no real images" in outcome.err
    assert run("learn", "model.ckpt", "-o", "other.ckpt").status == 2


PAINTED = ["red", "green", "blue", "yellow", "black", "white"]


def names_given(model, folder):
    return [p.label for p in model.predict(folder)]


def describing(model, path, text, **options):
    path.write_text(text)
    return openset.learn(model, describe=path, **options).model


def test_new_names_alone_give_classes_on_an_image_and_text_backbone(
    tiny_siglip, paints, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    old = openset.train(paints, backbone="siglip2", known=PAINTED)
    describing(old, tmp_path / "new.csv", "class\nPink\ncyan\n").save(tmp_path / "new.ckpt")

    monkeypatch.setattr("openset.backbones.siglip.SiglipArchitecture.text_encoder", None)
    model = openset.load(tmp_path / "new.ckpt")
    assert model.state_dict().keys() - old.state_dict().keys() == {
        key for key in model.state_dict() if key.startswith("pipeline.described.")
    }
    for name in ("Pink", "cyan", *PAINTED):
        assert names_given(model, paints / "test" / name.lower()).count(name) >= 12
    foreign = torch.randn(100, 32, generator=torch.Generator().manual_seed(0))
    assert rejected_share(model.pipeline, foreign) > 0.9

    (tmp_path / "more").mkdir()
    (tmp_path / "more/Pink").symlink_to(paints / "train/pink")
    model = openset.learn(model, tmp_path / "more").model
    assert model.described == ["cyan"]
    assert names_given(model, paints / "test/cyan").count("cyan") >= 12


def test_a_later_list_keeps_the_earlier_descriptions(tiny_siglip, paints, tmp_path):
    model = openset.train(paints, backbone="siglip2", known=["red", "green"])
    both = describing(model, tmp_path / "0.csv", "class,description\nblue,cyan\nblack,\n")
    names = describing(model, tmp_path / "1.csv", "class\nblue\nblack\n")
    first = describing(model, tmp_path / "2.csv", "class,description\nblue,cyan\n")
    second = describing(first, tmp_path / "3.csv", "class\nblack\n")
    assert second.described == ["black", "blue"]
    assert same_weights(second, both)
    assert not same_weights(second, names)


def test_tfvaegan_takes_the_backbones_text_vectors(tiny_siglip, paints, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    old = openset.train(paints, backbone="siglip2", known=PAINTED)
    model = describing(old, tmp_path / "new.csv", "class\npink\ncyan\n", config=GAN)
    assert model.pipeline.described.decoder is not None
    assert accuracy(model, paints, ["pink", "cyan"]) > 0.5


@pytest.mark.pretrained
def test_text_goes_through_a_real_encoder_that_the_model_then_does_without(
    photos, frozen, tmp_path, monkeypatch
):
    data = write_classes(tmp_path / "data", dict.fromkeys(["red", "green", "blue", "black"], 15))
    texts = {
        "red": "red like blood",
        "green": "green like grass",
        "blue": "blue like the sky",
        "black": "black as night",
    }
    texts |= {"crimson": "a deep blood red", "azure": "a light sky blue"}
    (tmp_path / "classes.csv").write_text(
        "class,description\n" + "".join(f"{n},{t}\n" for n, t in texts.items())
    )
    openset.learn(openset.train(data, frozen), describe=tmp_path / "classes.csv").model.save(
        tmp_path / "m.ckpt"
    )

    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    model = openset.load(tmp_path / "m.ckpt", device="cpu")
    means = {
        name: model.stored.embeddings[model.stored.labels == n].mean(0)
        for n, name in enumerate(model.classes)
    }
    for described, like in (("crimson", "red"), ("azure", "blue")):
        assert (
            min(
                ["red", "green", "blue", "black"],
                key=lambda name: (means[name] - means[described]).norm(),
            )
            == like
        )
    assert len(model.predict(photos / "test")) == 80


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,description\ncat,furry\nowl,wise", "also describe the model's classes dog"),
        ("class,description\ncat,a\ndog,b\nCat,c", r"more than once: 'cat' \(lines 2, 4\)"),
        ("class,description\ncat,small, furry\ndog,b", r"line 2 \('cat'\): 3 cells"),
        ("class,legs,tail\ncat,4,1\ndog,4", r"line 3 \('dog'\): 2 cells"),
        ("class,legs\ncat,four\ndog,4", r"line 2 \('cat'\), column 'legs': 'four' is not a number"),
        ("class,legs\ncat,\ndog,4", "the value is missing"),
        ("class,description\ncat,\ndog,b", "'cat' has no description"),
        ("class,legs\ncat,4\ndog,4\nowl,2\nSum,10", r"line 5 \('Sum'\) is the total"),
    ],
)
def test_a_faulty_csv_names_the_fault(tmp_path, text, message):
    (tmp_path / "classes.csv").write_text(text)
    with pytest.raises(OpenSetError, match=message):
        read_descriptions(tmp_path / "classes.csv", ["cat", "dog"], [])


@pytest.mark.parametrize("feedback", [0, 1])
def test_feedback_is_trained_through_the_second_pass(feedback):
    torch.manual_seed(0)
    network = TfVaeGan(6, 3, DescribeOptions(hidden=8, feedback=feedback))
    network.decoder.fit_range(torch.rand(9, 6))
    network.generator_loss(torch.rand(9, 6), torch.randn(9, 3)).backward()
    assert all(
        (weights.grad is not None) == bool(feedback) for weights in network.feedback.parameters()
    )
    assert all(weights.grad.any() for weights in network.encoder.parameters())


def test_the_critic_loss_is_wasserstein_with_a_gradient_penalty():
    network = TfVaeGan(4, 1, DescribeOptions(feedback=0))
    # The critic is 3 x_0, whose slope is 3 everywhere, and the generator makes 0.5.
    network.critic = torch.nn.Linear(5, 1, bias=False)
    network.critic.weight.data = torch.tensor([[1.5, 0, 0, 0, 0]])
    for weights in network.generator_output.parameters():
        weights.data.zero_()
    loss = network.critic_loss(torch.full((7, 4), 0.9), torch.ones(7, 1))
    assert loss.item() == pytest.approx(3 * (0.5 - 0.9) + 10 * (3 - 1) ** 2)


def test_a_described_class_of_a_table_takes_its_own_rows_and_no_wild_ones(tmp_path):
    rng = np.random.default_rng(0)
    attributes, mixing = rng.normal(size=(21, 3)), 10 * rng.normal(size=(3, 6))
    labels = np.arange(21).repeat(20)
    rows = (attributes @ mixing)[labels] + rng.normal(size=(len(labels), 6))
    old = openset.train((rows[labels < 20], labels[labels < 20]))
    lines = (f"{n},{a},{b},{c}" for n, (a, b, c) in enumerate(attributes))
    model = describing(old, tmp_path / "classes.csv", "\n".join(["class,a,b,c", *lines]))
    own = rows[labels == 20]
    assert np.mean([p.label == "20" for p in model.predict(own)]) > 0.7
    assert {p.status for p in model.predict(20 * own)} == {"unknown"}

    with pytest.raises(OpenSetError, match="must describe 20 again"):
        describing(model, tmp_path / "names.csv", "class\nother\n")
