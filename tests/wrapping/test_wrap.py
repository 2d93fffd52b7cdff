import json
import pickle
import shutil
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
from own_networks import Classifier
from PIL import Image
from safetensors.torch import save_file
from support import KNOWN, same_weights, write_classes
from torch import nn

import openset
from openset import OpenSetError
from openset.config import networks
from openset.config.methods import FILTERS, HEADS
from openset.data.splits import Role

STEPS = (
    "transforms.Resize(19, interpolation=InterpolationMode.BICUBIC), CenterCrop(16), ToTensor(), "
    "Normalize(mean=[0.4, 0.5, 0.6], std=(0.2, 0.3, 0.25))"
)
TIMM = "test_resnet"


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(networks, "REGISTERED", {})


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    """JPEG files of any shape, which are of no class, so that a small change alters an answer."""
    root, rng = tmp_path_factory.mktemp("hard"), np.random.default_rng(0)
    for number in range(60):
        blotches = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
        blotches.resize(tuple(rng.integers(30, 150, 2))).save(root / f"{number:02}.jpg")
    Image.new("RGB", (40, 40), "red").save(root / "blank.jpg")
    return sorted(root.iterdir())


@pytest.fixture(scope="module")
def resnet(trained):
    torch.manual_seed(0)
    return trained(timm.create_model(TIMM, num_classes=3), steps=25)


@torch.no_grad()
def answers(network, transform, files, names=KNOWN):
    outputs = network(torch.stack([transform(Image.open(file)) for file in files]))
    return [names[output] for output in getattr(outputs, "logits", outputs).argmax(1)]


def nearest(model, files):
    return [prediction.nearest for prediction in model.predict(files)]


@pytest.mark.parametrize(("head", "filter"), zip(HEADS.names, FILTERS.names * 9, strict=False))
def test_every_head_leaves_the_answers_alone(classifier, transform, parts, hard, head, filter):
    model = openset.wrap(classifier, parts, transform=transform, head=head, filter=filter)
    expected = answers(classifier, transform, hard)
    assert len(set(expected)) == 3
    assert nearest(model, hard) == expected


def test_only_unseen_images_set_the_threshold(classifier, transform, parts, tmp_path):
    before, data = deepcopy(classifier), shutil.copytree(parts, tmp_path / "data")
    shutil.copy(next((data / "train/red").iterdir()), data / "val/red/leaked.png")
    model = openset.wrap(classifier, data, transform=transform)
    assert same_weights(classifier, before)
    assert openset.info(model)["splits"] == {"train": 150, "calibration": 75}
    named = openset.wrap(classifier, data / "train", transform=transform, unseen=data / "val")
    assert named.id == model.id
    metrics = openset.evaluate(model, data).metrics
    assert metrics["known_rejected"] < 0.15 < 0.6 < metrics["unknown_rejected"]

    with pytest.raises(OpenSetError, match="--unseen"):
        openset.wrap(classifier, data / "train", transform=transform)
    with pytest.raises(OpenSetError, match="also a training image"):
        openset.wrap(classifier, parts, transform=transform, unseen=parts / "train")
    for unseen in (None, parts / "val"):
        alone = openset.wrap(classifier, parts / "val", transform=transform, unseen=unseen)
        assert (alone.examples.roles == Role.CROSS).all()


def test_it_is_an_ordinary_model(classifier, transform, parts, hard, tmp_path):
    openset.wrap(classifier, parts, transform=transform, output=tmp_path / "m.ckpt")
    model, expected = (
        openset.load(tmp_path / "m.ckpt", backbone=Classifier()),
        answers(classifier, transform, hard),
    )
    openset.export(model, tmp_path / "m.onnx")
    field = write_classes(tmp_path / "field", dict.fromkeys(KNOWN, 12), seed=3, light=0.8)
    for other in (
        model,
        pickle.loads(pickle.dumps(model)),
        openset.load(tmp_path / "m.onnx"),
        openset.calibrate(model, field),
        openset.train(parts, source=model, head="knn"),
    ):
        assert nearest(other, hard) == expected
    tuned = openset.train(parts, source=model, mode="finetune", training={"epochs": 1})
    assert openset.info(tuned)["splits"] == openset.info(model)["splits"]
    assert openset.explain(model, hard[0])[0].heat_map.shape == (16, 16)

    # Its name comes first, so that every old class gets another number.
    new = write_classes(tmp_path / "new", {"a": 20}, seed=4, colours={"a": "pink"})
    learned = openset.learn(model, new).model
    assert nearest(learned, parts / "test/pink").count("a") >= 18
    assert all(now in (was, "a") for now, was in zip(nearest(learned, hard), expected, strict=True))


def saved_forms(network, folder):
    state = network.state_dict()
    torch.save(state, folder / "plain.pt")
    save_file(state, folder / "weights.safetensors")
    lightning = {f"model.{name}": one for name, one in state.items()}
    lightning["criterion.weight"] = torch.ones(3)
    torch.save({"state_dict": lightning, "hyper_parameters": {"classes": KNOWN}}, folder / "l.ckpt")
    torch.save({"epoch": 3, "model_state_dict": state}, folder / "loop.pth")
    layers = nn.Sequential(*list(network.children())[:-1])
    parts = nn.ModuleDict({"features": layers, "head": nn.Sequential(nn.Dropout(), network.fc)})
    torch.save(parts.state_dict(), folder / "layers.pt")
    return ["plain.pt", "weights.safetensors", "l.ckpt", "loop.pth", "layers.pt"]


def test_the_command_takes_weights_as_they_are_saved(run, resnet, transform, parts, hard, tmp_path):
    identities = set()
    for name in saved_forms(resnet, tmp_path):
        outcome = run("wrap", name, parts, "--backbone", TIMM, "--transform", STEPS, "--force")
        assert "rightly names 100% of the 150 images in DATA" in outcome.err
        identities.add((model := openset.load("checkpoints/model.ckpt")).id)
    assert len(identities) == 1
    assert nearest(model, hard) == answers(resnet, transform, hard)


def test_a_network_of_ones_own_opens_when_it_is_named(run, classifier, parts, hard, tmp_path):
    torch.save(classifier.state_dict(), tmp_path / "w.pt")
    own = "--network", "own_networks.Classifier"
    assert run("wrap", "w.pt", parts, *own, "--transform", STEPS, "-o", "m.ckpt").status == 0
    refused = run("predict", "m.ckpt", hard[0])
    assert refused.status == 2
    assert " ".join(own) in refused.err
    assert run("predict", "m.ckpt", hard[0], *own).status == 0


def test_a_timm_folder_brings_its_names_and_transform(resnet, parts, hard, tmp_path):
    from timm.models._hub import save_for_hf

    network = deepcopy(resnet)
    network.pretrained_cfg = {**network.pretrained_cfg, "input_size": (3, 16, 16), "crop_pct": 0.8}
    names = ["red", "green", "blue"]
    save_for_hf(network, tmp_path, {"label_names": names}, safe_serialization=True)
    openset.wrap(tmp_path, parts, output=tmp_path / "m.ckpt")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert nearest(openset.load(tmp_path / "m.ckpt"), hard) == answers(network, own, hard, names)


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_a_transformers_folder_opens_again_without_it(kind, parts, hard, tmp_path):
    import transformers

    shape = {"hidden_sizes": [8, 16], "depths": [1, 1], "embedding_size": 8}
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    if kind == "ViT":
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        shape |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**shape, id2label=dict(enumerate(KNOWN)))
    network = transformers.AutoModelForImageClassification.from_config(config).eval()
    for part in (network, processor):
        part.save_pretrained(tmp_path / "hub")
    openset.wrap(tmp_path / "hub", parts, output=tmp_path / "m.ckpt")
    shutil.rmtree(tmp_path / "hub")

    with torch.no_grad():
        inputs = processor([Image.open(file) for file in hard], return_tensors="pt")
        confidences, outputs = network(**inputs).logits.softmax(1).max(1)
    predictions = openset.load(tmp_path / "m.ckpt").predict(hard)
    assert [p.nearest for p in predictions] == [KNOWN[output] for output in outputs]
    assert [p.confidence for p in predictions] == pytest.approx(confidences.tolist(), abs=2e-4)
    assert str(tmp_path) not in json.dumps(openset.info(tmp_path / "m.ckpt"))


@pytest.mark.parametrize("head", [None, "blend"])
def test_classes_that_the_data_lacks_are_still_named(trained, transform, parts, hard, head):
    torch.manual_seed(0)
    names = ["red", "twin", "green", "twin", "blue"]
    network, options = trained(Classifier(5), names), {"head": head} if head else {}
    files = {name: sorted((parts / "val" / name).iterdir()) for name in ("red", "green")}
    model = openset.wrap(network, files, transform=transform, classes=names, unseen=True, **options)
    assert model.classes == ["blue", "green", "red", "twin"]
    assert nearest(model, hard) == answers(network, transform, hard, names)
    if head is None:
        assert [p.label for p in model.predict(parts / "test/blue")].count("blue") >= 10
    learned = openset.learn(model, {"blue": sorted((parts / "val/blue").iterdir())}).model
    assert learned.described == ["twin"]
    assert [p.label for p in learned.predict(parts / "test/blue")].count("blue") >= 16
    assert openset.train(files, source=model, head="energy").classes == model.classes


def test_a_single_logit_on_grey_pictures(parts, hard):
    from torchvision import transforms

    torch.manual_seed(0)
    network = Classifier(outputs=1, channels=1).eval()
    steps = transforms.Compose([transforms.Resize((12, 12)), transforms.ToTensor()])
    images = torch.stack([steps(Image.open(file).convert("L")) for file in hard])
    with torch.no_grad():
        network.last.bias -= network(images).logit().quantile(0.49)
        expected = ["red" if share > 0.5 else "blue" for share in network(images)]
    model = openset.wrap(network, parts, transform=steps, classes=["blue", "red"])
    assert nearest(model, hard) == expected
    assert model.history.unknown_classes == ["green"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "\ufeffred\r\n\r\nblue\r\ngreen\r\n"),
        ("c.txt", "0 red\n1 blue\n2 green\n"),
        ("c.json", '["red", "blue", "green"]'),
        ("c.json", '{"blue": 1, "green": 2, "red": 0}'),
        ("c.json", '{"id2label": {"2": "green", "0": "red", "1": "blue"}}'),
    ],
)
def test_files_of_classes(name, content, tmp_path):
    from openset.wrapping.class_names import read_names

    (tmp_path / name).write_text(content, newline="")
    assert read_names(tmp_path / name) == ["red", "blue", "green"]


class Boom:
    def __reduce__(self):
        return print, ("ran",)


def test_refusals(run, resnet, classifier, trained, transform, parts, tmp_path):
    state = resnet.state_dict()
    torch.save(state, tmp_path / "w.pt")
    torch.save({"state_dict": state, "extra": Boom()}, tmp_path / "code.ckpt")
    torch.save({k: v for k, v in state.items() if not k.startswith("fc.")}, tmp_path / "bare.pt")
    torch.save(state | {"norm.weight": torch.ones(96)}, tmp_path / "deep.pt")
    (tmp_path / "two.txt").write_text("a\nb")
    (tmp_path / "other.txt").write_text("a\nb\nc")
    whole = "--backbone", TIMM, "--transform", STEPS
    for arguments, message in [
        (["w.pt"], "--backbone"),
        (["w.pt", *whole[:2]], "--transform"),
        (["code.ckpt", *whole], "pickled objects"),
        (["bare.pt", *whole], "no last layer"),
        (["deep.pt", *whole], "--network"),
        (["w.pt", "--backbone", "test_convnext", *whole[2:]], "another backbone"),
        (["w.pt", *whole, "--classes", "two.txt"], "3 outputs"),
        (["w.pt", *whole, "--classes", "other.txt"], "none of the classifier's classes"),
        (["w.pt", *whole, "--set", "mode=finetune"], "takes no mode"),
    ]:
        outcome = run("wrap", arguments[0], parts, *arguments[1:])
        assert (outcome.status, outcome.out) == (2, "")
        assert message in outcome.err

    reordered = trained(Classifier(), ["red", "blue", "green"])
    with pytest.raises(OpenSetError, match="another order"):
        openset.wrap(reordered, parts, transform=transform)
    bent = nn.Sequential(classifier, nn.ReLU())
    with pytest.raises(OpenSetError, match="one linear layer"):
        openset.wrap(bent, parts, transform=transform)


@pytest.mark.parametrize("form", ["weights", "classifier", "features"])
def test_train_protects_the_threshold_of_a_network_that_knows_the_data(
    form, resnet, parts, tmp_path
):
    torch.save(resnet.state_dict(), tmp_path / "w.pt")
    network = deepcopy(resnet)
    if form == "features":
        network.reset_classifier(0)
    brought = {"backbone": TIMM, "weights": tmp_path / "w.pt"}
    settings = {"image_size": 16, "mode": "frozen", **(brought if form == "weights" else {})}
    options = {} if form == "weights" else {"backbone": network}
    model = openset.train(parts, settings, **options)
    assert openset.info(model)["splits"] == {"train": 150, "calibration": 75}
    said = openset.train(parts, settings, unseen=True, **options)
    assert openset.info(said)["splits"] == {"cross-validation": 150}
    if form != "features":  # colours are so plain that any features would part them
        with pytest.raises(OpenSetError, match="seems to have trained"):
            openset.train(parts / "train", settings, **options)
