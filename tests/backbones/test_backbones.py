import pytest
import timm
import torch
from safetensors.torch import save_file
from support import KNOWN, same_weights, write_classes

import openset
from openset import OpenSetError
from openset.backbones.families import find_architecture, load_weights, starting_network
from openset.backbones.layers import CentrePool, PointwiseLinear
from openset.backbones.weights import read_weights
from openset.config.merging import make_config
from openset.config.schema import DEFAULT_BACKBONE


def architecture(**settings):
    return find_architecture(make_config(settings))


def with_weights(name, file, size):
    network = starting_network(built := architecture(backbone=name, weights=file), size)
    load_weights(network, read_weights(built.config.weights)[0], file, built)
    return network


@pytest.mark.pretrained
def test_a_real_pretrained_backbone(photos, tmp_path, monkeypatch):
    path = tmp_path / "model.ckpt"
    model = openset.train(photos, backbone="resnet18.a1_in1k", image_size=64, output=path)
    assert model.config.mode == "frozen"
    assert same_weights(
        model.encoder.backbone.cpu(), timm.create_model("resnet18.a1_in1k", True, num_classes=0)
    )
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    metrics = openset.evaluate(path, photos).metrics
    assert metrics["closed_accuracy"] > 0.95
    assert metrics["auroc"] > 0.85


@pytest.mark.pretrained
def test_the_default_backbone_gives_timms_features_and_tells_classes_apart(tmp_path):
    write_classes(tmp_path / "train", dict.fromkeys(KNOWN, 12))
    write_classes(tmp_path / "test", dict.fromkeys([*KNOWN, "pink"], 5), seed=1)
    model = openset.train(tmp_path, device="cpu")
    assert (model.config.backbone, model.config.image_size) == (DEFAULT_BACKBONE, 224)
    metrics = openset.evaluate(model, tmp_path).metrics
    assert metrics["closed_accuracy"] > 0.9
    assert metrics["auroc"] > 0.85

    # Its own layers and precision must not change what the published network computes.
    plain = openset.train(tmp_path, pooling="average", max_per_class=3, device="cpu")
    pixels = plain.encoder.made_up_values(2)
    published = timm.create_model(DEFAULT_BACKBONE, True, num_classes=0).eval()
    mean, std = (torch.tensor(published.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = published(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    found = torch.from_numpy(plain.embed(list(pixels.numpy())))
    assert torch.cosine_similarity(found, expected).min() > 0.999


@pytest.mark.parametrize(
    "name", ["torchvision:shufflenet_v2_x0_5", "torchvision:squeezenet1_1", "test_vit"]
)
def test_other_families_train_and_load(name, tmp_path):
    data = write_classes(tmp_path / "data", dict.fromkeys(KNOWN, 8))
    settings = {"mode": "scratch", "image_size": 32, "training": {"epochs": 1}, "device": "cpu"}
    model = openset.train(data, settings, backbone=name, output=tmp_path / "model.ckpt")
    assert model.pipeline.task.n_features != 1000
    assert openset.load(tmp_path / "model.ckpt", device="cpu").predict(data) == model.predict(data)


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
def test_a_weights_file_gives_timms_own_embeddings(name, tmp_path):
    original = timm.create_model(name).eval()
    save_file(original.state_dict(), tmp_path / "weights.safetensors")
    network = with_weights(name, tmp_path / "weights.safetensors", 160)
    original.reset_classifier(0)
    images = torch.rand(2, 3, 160, 160)
    torch.testing.assert_close(network.eval()(images), original(images), atol=1e-4, rtol=1e-4)


def test_weights_of_another_network_are_refused(frozen):
    with pytest.raises(OpenSetError, match="for another backbone"):
        with_weights("test_convnext", frozen["weights"], 32)


def test_a_failed_download_names_the_ways_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(OpenSetError, match=r"(?s)no route.*--weights.*--backbone small-resnet"):
        starting_network(architecture(), 224)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet19"}, "did you mean resnet"),
        ({"backbone": "resnet18.nothing"}, "no backbone"),
        ({"backbone": "torchvision:resnet19"}, "did you mean torchvision:resnet"),
        ({"backbone": "small-cnn", "mode": "frozen"}, "no pretrained weights"),
    ],
)
def test_refusals(photos, settings, message):
    with pytest.raises(OpenSetError, match=message):
        openset.train(photos, settings)


def test_centre_pooling_is_a_mean_that_weighs_an_edge_at_0_38_of_the_centre():
    one_position_each = torch.eye(49).reshape(1, 49, 7, 7)
    weights = CentrePool()(one_position_each).reshape(7, 7)
    assert float(weights.sum()) == pytest.approx(1)
    assert float(weights[3, 0] / weights[3, 3]) == pytest.approx(0.38, abs=0.005)
    torch.testing.assert_close(weights, weights.T.flip(0))
    wide = CentrePool()(torch.eye(15).reshape(1, 15, 3, 5)).reshape(3, 5)
    assert wide.argmax() == 7


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "torchvision:resnet18"])
def test_the_pooling_setting_reaches_the_network(name):
    def pools(pooling):
        network = architecture(backbone=name, pooling=pooling).build(64, download=False)
        return sum(isinstance(layer, CentrePool) for layer in network.modules())

    assert (pools("centre"), pools("average")) == (1, 0)


@pytest.mark.parametrize("name", ["test_vit", "torchvision:vit_b_32"])
def test_a_transformer_takes_weights_of_another_image_size(name, tmp_path):
    state = architecture(backbone=name).build(96, download=False).state_dict()
    torch.save(state, tmp_path / "weights.pt")
    network = starting_network(
        architecture(backbone=name, weights=tmp_path / "weights.pt"), 64
    ).eval()
    assert network(torch.rand(1, 3, 64, 64)).isfinite().all()
    name_of_last = list(state)[-1]
    assert torch.equal(network.state_dict()[name_of_last], state[name_of_last])


def test_the_largest_torchvision_transformer_is_built_at_the_size_of_its_weights():
    largest = architecture(backbone="torchvision:vit_h_14")
    size = largest.published_preprocessing().size
    with torch.device("meta"):
        network = largest.build(size, download=False)
        assert (size, network(torch.empty(1, 3, size, size)).shape) == (518, (1, 1280))


@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "test_vit"])
@pytest.mark.device
def test_an_earlier_stage_takes_the_whole_networks_weights(photos, tmp_path, name):
    torch.save(timm.create_model(name).state_dict(), tmp_path / "weights.pt")
    settings = {"weights": tmp_path / "weights.pt", "image_size": 80, "max_per_class": 12}
    model = openset.train(photos, settings, backbone=f"{name}:earlier", output=tmp_path / "m.ckpt")
    model.encoder(torch.rand(2, 3, 80, 80).to(model.device)).square().sum().backward()
    assert all(weights.grad is not None for weights in model.encoder.parameters())
    if name == "test_convnext":  # an export takes long
        openset.export(tmp_path / "m.ckpt", tmp_path / "m.onnx")
    saved = openset.load(max(tmp_path.glob("m.????"))).predict(photos / "test")
    assert [p.nearest for p in saved] == [p.nearest for p in model.predict(photos / "test")]


@torch.no_grad()
def test_rounded_weights_follow_the_real_ones():
    plain, rows = torch.nn.Linear(8, 4), torch.randn(2, 3, 8)
    layer = PointwiseLinear(8, 4)
    for _ in range(2):
        plain.reset_parameters()
        layer.load_state_dict(plain.state_dict())
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(layer(rows), plain(rows), atol=0.02, rtol=0.02)
