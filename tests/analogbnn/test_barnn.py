import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, special
from torch import distributions, nn

import analogbnn
import devices
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import sampling
from analogbnn.tasks.monte_carlo import draw
from analogbnn.zoo.barnn.barnn import shared_variances
from analogbnn.zoo.barnn.molecules import Molecules, encoded, leaves_a_ring_open, quality, text_of
from analogbnn.zoo.barnn.waves import EQUATIONS, random_starts, solve, solve_lorenz
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import Options
from crossbar import Hardware


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def varied(**options):
    barnn = analogbnn.Barnn(layer := nn.Linear(3, 2), nn.Linear(3, 4), 4, relative_std=0.5, **options)
    nn.init.normal_(barnn.head, std=0.4)
    return barnn, layer, torch.randn(5, 3)


@pytest.mark.parametrize("on_chip", [False, True])
def test_alpha_scales_the_mean_and_the_std_and_not_the_bias(on_chip, tmp_path):
    barnn, layer, x = varied()
    network = analogbnn.deploy(barnn, devices.load("mtj"), Hardware.ideal()) if on_chip else barnn
    with torch.no_grad():
        alphas, y = barnn.alphas(x), network(x.repeat(10_000, 1)).view(-1, 5, 2)
        mean, std = alphas * (x @ layer.weight.T) + layer.bias, 0.5 * alphas * (x**2 @ layer.weight.T**2).sqrt()
        with analogbnn.mean_weights(barnn):
            torch.testing.assert_close(barnn(x), mean)
    assert alphas.std() > 0.1 and ((y.mean(0) - mean) / std).abs().max() < 0.045 > (y.std(0) / std - 1).abs().max()
    if on_chip:
        analogbnn.save_chip(network, tmp_path / "chip.h5")
        assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", varied()[0])(x), network(x))


def test_the_kl_is_that_of_the_gaussians_and_a_batch_of_one_needs_running_statistics():
    barnn, layer, x = varied()
    alphas, omega = barnn.alphas(x), layer.weight.flatten()
    posterior = distributions.Normal(alphas * omega, 0.5 * alphas * omega.abs())
    prior = distributions.Normal(alphas.mean() * omega, 0.5 * alphas.square().mean().sqrt() * omega.abs())
    torch.testing.assert_close(barnn.step(x)[1], distributions.kl_divergence(posterior, prior).sum(1))
    running, _, x = varied(prior="running")
    assert barnn.step(x[:1])[1].abs() < 1e-5 and running.step(x[:1])[1] > 1e-3
    for _ in range(200):
        running.step(x)
    torch.testing.assert_close(running.statistics[0], running.alphas(x).mean(0), atol=1e-3, rtol=0)


def test_a_rollouts_variance_is_that_of_the_autoregression():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(0.9)
    task, barnn = analogbnn.Forecasting(horizon=4, noise=0.3), analogbnn.Barnn(layer, relative_std=0.2)
    found = task.statistics(draw(barnn, torch.ones(1, 1), 40_000, task, 0), np.zeros((1, 4, 1)))
    second, expected = 1.0, []
    for step in range(1, 5):
        expected.append(0.81 * 1.04 * second - 0.81**step)
        second = 0.81 * 1.04 * second + 0.09
    np.testing.assert_allclose(found["epistemic"][0], expected, rtol=0.04)
    assert analogbnn.Forecasting(horizon=1, stride=2).rollout(nn.Identity(), torch.arange(4.0)[None]).tolist() == [
        [[1, 3]]
    ]
    layer.weight.data.fill_(1e3)
    with pytest.raises(ValueError, match="diverged at step 2"):
        task.rollout(layer, torch.ones(1, 1) * 2)


def test_burgers_follows_cole_and_hopf():
    """From 0.1 sin x, for which the transformed field is a series of Bessel functions."""
    x, n = 2 * np.pi * np.arange(256) / 256, np.arange(1, 60)[:, None]
    terms = 2 * special.ive(n, 5.0) * np.exp(-0.01 * n**2 * 10.0)
    exact = 0.02 * (n * terms * np.sin(n * x)).sum(0) / (special.ive(0, 5.0) + (terms * np.cos(n * x)).sum(0))
    np.testing.assert_allclose(solve(EQUATIONS["burgers"], 0.1 * np.sin(x), 200)[-1], exact, atol=1e-8)


def test_a_soliton_keeps_its_form():
    def soliton(time):
        return 0.9 / np.cosh(0.3**0.5 / 2 * (np.arange(256) / 2 - 55 - 0.3 * time)) ** 2

    np.testing.assert_allclose(solve(EQUATIONS["kdv"], soliton(0), 40)[-1], soliton(40), atol=1e-5)


@pytest.mark.parametrize("name", EQUATIONS)
def test_the_data_has_converged_in_time_and_space(name):
    equation = EQUATIONS[name]
    finer = solve(replace(equation, substeps=2 * equation.substeps), random_starts(equation, 4, 512), 40)[..., ::2]
    found = solve(equation, random_starts(equation, 4), 40)
    assert np.abs(found - finer).max() < 1e-3 and np.abs(found[:, -1] - found[:, 0]).max() > 0.05


@pytest.mark.slow
@pytest.mark.in_full
def test_the_command_forecasts_and_an_operator_step_runs(run, tmp_path):
    summary = run("deploy", "--model", "sine", "--epochs", 1, "--inputs", 5, "--samples", 5, "--ideal")
    assert summary["analog"]["nll"] < 3 and "Along the rollout" in (tmp_path / "out" / "report.html").read_text()
    operator, x = find_model("ks", Options(set=("alpha=constant",))).build(), torch.randn(2, 256)
    with analogbnn.mean_weights(operator):
        torch.testing.assert_close(operator(x.roll(7, 1)), operator(x).roll(7, 1))


def test_a_molecules_loss_counts_its_tokens_and_its_end():
    model, tokens = find_model("smiles"), encoded(["CCl", "", "c1ccccc1Br"], "list")
    writer, task = model.build(), Molecules()
    assert text_of(tokens) == ["CCl", "c1ccccc1Br"]
    writer.step.network.head.bias.data.zero_()
    writer.step.network.head.map.posterior.mean.data.zero_()
    expected = torch.tensor([3.0, 10.0]) * math.log(writer(tokens).shape[2])
    torch.testing.assert_close(task.loss(writer, Examples(tokens, tokens), 2), expected)
    with pytest.raises(ValueError, match="list: line 2: 'X' is not in the vocabulary"):
        encoded(["C", "CX"], "list")


def test_molecules_are_judged():
    assert [*map(leaves_a_ring_open, ("C1CC1", "C1CC", "C%10CC%10[NH3+]", "C1CC1C1"))] == [False, True, False, True]
    pytest.importorskip("rdkit", reason="RDKit is not installed")
    found = quality(["OCC", "CCO", "CCN", "C1CC", "C(("], known=["C(C)O"])
    assert found == {"validity": 0.6, "uniqueness": 2 / 3, "novelty": 0.5, "ring_closure_errors": 0.2}


@pytest.mark.real_data
def test_the_real_molecules_are_in_the_vocabulary():
    data = find_model("smiles").load(None).data
    assert 40_000 < len(data.train) < 50_000 and len(data.test) == 1000


def test_the_lorenz_system_follows_scipy_and_is_ten_times_as_noisy_on_one_wing():
    def slope(_, state):
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    expected = integrate.solve_ivp(slope, (0, 0.5), [5.0, 3, 20], t_eval=np.linspace(0, 0.5, 11), rtol=1e-9).y.T
    np.testing.assert_allclose(solve_lorenz(np.array([5.0, 3, 20]), 10, None), expected, atol=0.02)
    wings = np.repeat([[[-8.5, -8.5, 27]], [[8.5, 8.5, 27]]], 4000, axis=1)
    quiet, noisy = solve_lorenz(wings, 1, np.random.RandomState(0))[:, :, 1, 2].std(1)
    assert noisy / quiet == pytest.approx(10, rel=0.06) and noisy == pytest.approx(2 * 0.05**0.5, rel=0.15)


def test_sharing_the_variances_among_steps_changes_no_gradient():
    barnn, _, x = varied()

    def gradients():
        with sampling(barnn, 0), torch.enable_grad():
            loss = sum(barnn(x).square().sum() for _ in range(3))
        return torch.autograd.grad(loss, [*barnn.parameters()])

    apart = gradients()
    with shared_variances(barnn):
        shared = gradients()
    torch.testing.assert_close(shared, apart)
    torch.testing.assert_close(gradients(), apart)  # fails if the freed graph were still kept
