import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import analogbnn
import devices
from analogbnn.tasks.monte_carlo import draw
from analogbnn.zoo.code_vae.consensus import consensus
from crossbar import Hardware


def linear(**options):
    """Its decoders are linear, so the data's likelihood is a Gaussian's."""
    torch.manual_seed(0)
    encoders, decoders = [nn.Linear(width, 2) for width in (2, 1)], [nn.Linear(1, width) for width in (2, 1)]
    return analogbnn.CodeVAE(encoders, decoders, (2, 1), 1, **options), torch.tensor([[0.3, -0.5, 0.8]])


@pytest.mark.parametrize(("rho", "expected"), [(0, (7, 0.75)), (0.4, (7.530, 0.964)), (0.8, (9.255, 0.879))])
def test_the_worked_example(rho, expected):
    mean, std = consensus(torch.tensor([[[4.0], [8]]]), torch.tensor([[[3**0.5], [1]]]), torch.ones(1, 2).bool(), rho)
    assert (mean.item(), std.item() ** 2) == pytest.approx(expected, abs=1e-3)


@given(st.integers(1, 63), st.floats(-0.19, 0.95))
def test_the_closed_form_is_the_matrix_inverse_for_any_subset(subset, rho):
    rng, present = np.random.default_rng(subset), subset >> np.arange(6) & 1 == 1
    means, stds = rng.normal(size=6), rng.uniform(0.2, 3, 6)
    weights = np.linalg.inv((np.outer(stds, stds) * (rho + (1 - rho) * np.eye(6)))[np.ix_(present, present)]).sum(0)
    mean, std = consensus(
        *(torch.tensor(each)[None, :, None] for each in (means, stds)), torch.tensor(present)[None], rho
    )
    assert (mean.item(), std.item()) == pytest.approx((weights @ means[present] / weights.sum(), weights.sum() ** -0.5))


@pytest.mark.parametrize(("fusion", "present"), [("consensus", (1,)), ("product", (0,)), ("mixture", None)])
def test_the_importance_sampled_likelihood_is_the_exact_one(fusion, present):
    (vae, x), task = linear(fusion=fusion), analogbnn.Multimodal(present=present)
    with torch.no_grad():
        centre, slope = vae.decode(torch.zeros(1, 1))[0], vae.decode(torch.eye(2, 1)).diff(dim=0)
        exact = stats.multivariate_normal(centre, slope.T @ slope + vae.noise.square().diag()).logpdf(x[0])
    assert task.statistics(draw(vae, x, 20_000, task, 0), None)["nll"] == pytest.approx(-exact, abs=0.03)


def test_the_loss_weighs_every_subsets_elbo():
    vae, x = linear()
    vae.subset_logits.data, shares = torch.tensor([0.6, 0.1, 0.3]).log(), np.array([0.6, 0.1, 0.3])
    vae.encoders[1].bias.data += 2  # so that the subsets differ
    bounds = [
        draw(vae, x, 20_000, analogbnn.Multimodal(present=each), 0)["log_weight"].mean()
        for each in ((0,), (1,), (0, 1))
    ]
    found = analogbnn.Multimodal(entropy_weight=2).objective_of(vae, x.expand(40_000, 3)).mean().item()
    assert found == pytest.approx(2 * (math.log(3) - stats.entropy(shares)) - shares @ bounds, abs=0.15)
    assert abs((shares - 1 / 3) @ bounds) > 1


def test_a_missing_modality_is_not_read_on_a_chip():
    vae, x = linear()
    chip = analogbnn.deploy(analogbnn.to_bayesian(vae), devices.load("mtj"), Hardware.ideal())
    x[0, 2] = math.nan
    assert chip(x, present=[0]).isfinite().all() and not chip.encoders[1].map.arrays[0].readout.reads


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda vae, x: linear(rho=1), "rho must lie between -1 and 1"),
        (lambda vae, x: linear(rho=math.nan), "rho must lie"),
        (lambda vae, x: vae(x, present=[]), "at least one modality"),
        (lambda vae, x: vae(x, present=[2]), "from 0 to 1"),
        (lambda vae, x: vae(x * math.nan), "modality 0 holds NaN"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make(*linear())


@pytest.mark.real_data
@pytest.mark.parametrize("settings", ["present=0+3", "views=2,fusion=mixture"])
def test_the_command_generates_what_is_missing(run, settings):
    summary = run(
        "deploy", "--model", "code-vae", "--set", settings, "--epochs", 4, "--inputs", 5, "--samples", 5, "--ideal"
    )
    assert summary["analog"]["reconstruction_error"] < 0.7  # the mean alone gives about 1, or 0.85 on the views
