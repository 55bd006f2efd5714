"""The parts of `utkface-resnet`, with random weights. Nothing is downloaded."""

import math

import pytest
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.zoo.utkface_resnet import ResNet18, _Age


def test_the_resnet_is_the_one_of_transformers():
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], num_labels=1000
    )
    ours, theirs = ResNet18().eval(), transformers.ResNetForImageClassification(config).eval()
    # Theirs has each block's shortcut first.
    for block in theirs.modules():
        if hasattr(block, "shortcut"):
            block._modules["shortcut"] = block._modules.pop("shortcut")
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(ours(x), theirs(x).logits)


def test_noise_that_is_three_times_too_small_is_scaled_by_three():
    torch.manual_seed(0)
    network = nn.Linear(1, 2)
    network.load_state_dict({"weight": torch.tensor([[1.0], [0.0]]), "bias": torch.zeros(2)})
    x = torch.randn(1000, 1)
    held_out = Examples(x, x + 3 * math.log(2) * torch.randn_like(x))  # the network's noise is softplus(0)

    task = _Age().fitted(network, held_out)

    assert task.factor == pytest.approx(3, rel=0.07)
    assert task.fitted(network, held_out).factor == task.factor
    assert task.draw(network, x)["noise"].mean().item() == pytest.approx(3 * math.log(2), rel=0.07)
