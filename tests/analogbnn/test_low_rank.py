import math

import numpy as np
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.nn.network import find
from crossbar import Array, Hardware

GAUSSIAN, IDEAL = devices.load("gaussian"), Hardware.ideal()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def layer(seeded):
    """Its columns are far out of balance, and every entry has a std of its own."""
    layer = analogbnn.to_bayesian(nn.Linear(5, 4, bias=False), rank=2).requires_grad_(False)
    for part, scale in ((layer.A, torch.tensor([100, 1])), (layer.B, torch.tensor([[0.01], [1]]))):
        posterior = part.map.posterior
        posterior.mean.copy_(torch.randn_like(posterior.mean) * scale)
        posterior.log_std.copy_(((0.2 + torch.rand_like(posterior.mean)) * scale).log())
    return layer


def moments(layer):
    first, second = layer.B.map.posterior, layer.A.map.posterior
    return second.mean, second.std**2, first.mean.T, first.std.T**2


def assert_covariance(samples, expected):
    centred = (samples - samples.mean(0)).double()
    products = centred[:, :, None] * centred[:, None]
    errors = products.std(0) / len(samples) ** 0.5
    assert ((products.mean(0) - expected) / errors).abs().max() < 4.5
    assert ((products.mean(0) - expected.diag().diag()) / errors).abs().max() > 10  # independence is rejected


@pytest.mark.parametrize("device", [None, "mtj", "lognormal:0.5"])
def test_the_outputs_covariance_is_the_closed_form(layer, device):
    (a, u, b, v), x = moments(layer), torch.randn(5)
    network = analogbnn.deploy(layer, devices.load(device), IDEAL) if device else layer
    m_h, v_h = b.T @ x, v.T @ x**2
    assert_covariance(network(x.expand(100_000, 5)), a @ v_h.diag() @ a.T + (u @ (m_h**2 + v_h)).diag())


def test_the_weights_covariance_is_that_of_sampled_products(layer):
    a, u, b, v = moments(layer)
    weights = (a + u.sqrt() * torch.randn(50_000, 4, 2)) @ (b + v.sqrt() * torch.randn(50_000, 5, 2)).mT
    rows, columns = [0, 0, 1, 3, 3], [0, 2, 2, 4, 0]
    expected = analogbnn.weight_covariance(layer, rows, columns)
    assert_covariance(weights[:, rows, columns], expected)
    assert expected[0, 2] == 0
    torch.testing.assert_close(layer.merged().map.posterior.std[rows, columns] ** 2, expected.diag())


def test_the_factors_are_balanced_and_converted_between(layer):
    x = torch.randn(200, 5)
    chip = analogbnn.deploy(layer, GAUSSIAN, Hardware(adc_bits=3), x)
    first, second = (torch.hypot(array.mean, array.std) for array in find(chip, Array))
    torch.testing.assert_close(first.amax(1), second.amax(0))
    assert len(chip.B(x).unique()) <= 7 and chip.A.map.arrays[0].program.input_range != 1
    assert layer.A.map.posterior.mean.abs().max() > 50


def test_the_svd_start_is_the_best_approximation_and_std_is_the_weights():
    model = nn.Linear(30, 20, bias=False)
    u, s, v = np.linalg.svd(model.weight.detach().numpy())
    layer = analogbnn.to_bayesian(model, std=0.03, rank=4)
    with analogbnn.mean_weights(layer), torch.no_grad():
        np.testing.assert_allclose(layer(torch.eye(30)).T, u[:, :4] * s[:4] @ v[:4], atol=1e-6)
    assert layer.merged().map.posterior.std.square().mean().sqrt().item() == pytest.approx(0.03, rel=1e-4)


def test_a_fresh_start_has_glorots_variance():
    layer = analogbnn.to_bayesian(nn.Conv2d(40, 200, 3), rank=20, start="fresh")
    assert layer.mean_weight().var().item() == pytest.approx(2 / (9 * 240), rel=0.1)


@pytest.mark.in_full
def test_a_rank_by_energy_and_the_spectrum(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4))
    model[0].weight.data = torch.linalg.qr(torch.randn(4, 4))[0] * torch.tensor([0.5, 0.3, 0.15, 0.05]).sqrt()
    assert [analogbnn.to_bayesian(model, rank=share)[0].rank for share in (0.4, 0.79, 0.81, 0.99)] == [1, 2, 3, 4]
    assert analogbnn.spectrum(model, tmp_path / "plot.png")["0"] == pytest.approx([0.5, 0.8, 0.95, 1], abs=1e-6)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("std", [1e-3, 0.02])
def test_the_mixture_kl_is_the_quadratures_on_average(std):
    model = nn.Linear(20, 20)
    model.weight.data *= torch.rand(20, 20) ** 4
    bnn = analogbnn.to_bayesian(model, std=std, prior="mixture")
    expected = GAUSSIAN.shape.kl(model.weight.detach().numpy(), std, [1, math.exp(-6)], [0.5, 0.5]).sum()
    found = torch.stack([analogbnn.kl(bnn) for _ in range(300)])
    tolerance = 4 * found.std() / len(found) ** 0.5
    assert (
        abs(found.mean() - expected) < tolerance < abs(analogbnn.kl(analogbnn.to_bayesian(model, std=std)) - expected)
    )
    bnn.map.posterior.mean.data[0, 0] = 1e4
    analogbnn.kl(bnn).backward()
    assert all(value.grad.isfinite().all() for value in bnn.map.parameters())


def test_the_bound_follows_the_formula_and_says_when_it_is_vacuous():
    model = nn.Linear(10, 1)
    model.weight.data.fill_(1.0)
    bnn = analogbnn.to_bayesian(model, std=1.0)  # a KL of 10 / 2
    found = analogbnn.pac_bayes(bnn, 0.1, examples=400, delta=0.04)
    assert found.bound == pytest.approx(0.1 + math.sqrt((5 + math.log(1000)) / 800)) and not found.vacuous
    assert analogbnn.pac_bayes(bnn, 0.3, examples=8).vacuous


def test_one_rank_passes_over_small_layers_with_a_warning():
    with pytest.warns(UserWarning, match="too small for rank 3, and stay whole: 1"):
        bnn = analogbnn.to_bayesian(nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2)), rank=3)
    assert [*analogbnn.placement(bnn)] == ["0.B", "0.A", "1"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"rank": rank}, "layer '[01]' cannot have rank") for rank in (5, 0, -1, 2.5, 1.0, True, "2", math.nan)),
        ({"rank": {"1": 3}}, "layer '1' cannot have rank 3.*1 to 2"),
        ({"rank": {"2": 1}}, "unknown layer '2'"),
        ({"rank": 0.9, "start": "fresh"}, "layer '0'.*SVD"),
        ({"rank": 2, "start": "new"}, "unknown start"),
        ({"prior": "wide"}, "unknown prior"),
    ],
)
def test_an_impossible_rank_names_its_layer(options, cause):
    with pytest.raises(ValueError, match=cause):
        analogbnn.to_bayesian(nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2)), **options)
