import pytest
import timm
import torch
from support import TINY

import openset
from openset.training.finetuning import depths_of, fixed_in_finetuning, use_stochastic_depth
from openset.training.optimiser import MuonAndAdamW, evened, make_schedule


@pytest.mark.parametrize(
    ("steps", "shares"),
    [(1, [1]), (4, [1, 3 / 4, 2 / 4, 1 / 4]), (20, [1 / 2, *(n / 19 for n in range(19, 0, -1))])],
)
def test_the_rate_rises_and_then_falls_in_a_line_wherever_it_resumes(steps, shares):
    for taken, share in enumerate(shares):
        optimiser = torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))], lr=2.0)
        assert make_schedule(optimiser, steps, taken).get_last_lr() == [pytest.approx(2 * share)]


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muon_evens_out_the_singular_values_and_keeps_the_directions(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ evened(left @ torch.logspace(0, -1.2, 8).diag() @ right) @ right.T
    assert 0.6 < result.diagonal().min() <= result.diagonal().max() < 1.3
    assert torch.allclose(result, result.diagonal().diag(), atol=1e-3)


def test_other_weights_move_as_under_adamw():
    ours, theirs, filters = (torch.nn.Parameter(torch.ones(s)) for s in (3, 3, (4, 2, 3, 3)))
    both = MuonAndAdamW([{"params": [ours]}, {"params": [filters], "muon": True, "lr": 0.1}])
    for weights in (ours, theirs, filters):
        weights.grad = torch.ones_like(weights)
    both.step()
    torch.optim.AdamW([theirs]).step()
    assert torch.equal(ours, theirs)
    assert 1.8 < filters.norm() < 2


def test_a_closure_clears_the_gradients_of_the_convolutions_too():
    bias, filters = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(4, 2, 3, 3))
    optimiser = MuonAndAdamW([{"params": [bias]}, {"params": [filters], "muon": True}])

    def closure():
        optimiser.zero_grad()
        (bias.sum() + filters.sum()).backward()

    for _ in range(2):
        optimiser.step(closure)
    assert torch.equal(filters.grad, torch.ones_like(filters))


def test_finetuning_leaves_the_first_layers_and_starts_from_the_frozen_head(photos, frozen):
    first = openset.train(photos, frozen)
    tuned = openset.train(
        photos, frozen, mode="finetune", training={"epochs": 1}, augment={"erase": 0}
    )
    pairs = zip(depths_of(tuned.encoder).items(), first.encoder.parameters(), strict=True)
    assert all(torch.equal(new, old) == (depth <= 1 / 3) for (new, depth), old in pairs)
    assert all(weights.requires_grad for weights in tuned.parameters())
    assert tuned.history.curves[0]["train_accuracy"] > 0.8


def test_a_network_that_trained_on_mirror_images_sees_both_alike(photos):
    model = openset.train(photos, TINY, augment={"flip": True}, training={"epochs": 1})
    images = torch.rand(4, 3, 16, 16)
    assert torch.allclose(model.encoder(images), model.encoder(images.flip(3)), atol=1e-5)


def test_finetuning_fixes_depthwise_filters_and_skips_blocks_only_in_training():
    network = timm.create_model("test_convnext", num_classes=0)
    names = {weights: name for name, weights in network.named_parameters()}
    fixed = {names[weights] for weights in fixed_in_finetuning(network, 0.01)}
    assert fixed and fixed == {name for name in names.values() if "conv_dw" in name}
    assert not fixed_in_finetuning(network, 0)

    images = torch.rand(1, 3, 32, 32).expand(64, -1, -1, -1)
    for layer in network.modules():
        if getattr(layer, "gamma", None) is not None:
            torch.nn.init.ones_(layer.gamma)
    before = network(images)
    use_stochastic_depth(network)
    assert not torch.allclose(network(images), before, atol=1e-3)
    assert torch.equal(network.eval()(images), before)
