import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import distributions, nn

import analogbnn
import devices
from analogbnn.deployment.cost import prediction_cost
from analogbnn.tasks.monte_carlo import draw
from analogbnn.zoo.bvae.autoencoding import total_correlation
from crossbar import Hardware

MTJ = devices.load("mtj")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def convolutional(**options):
    encoder = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1, groups=2), nn.Tanh(), nn.Flatten(), nn.Linear(36, 3))
    return analogbnn.BidirectionalVAE(encoder, (2, 6, 5), **options)


def small():
    """One latent, so that its likelihood is an integral on a line."""
    vae = analogbnn.BidirectionalVAE(nn.Sequential(nn.Linear(6, 1)), (6,))
    vae.mean.weight.data *= 3
    return vae, torch.tensor([[1.0, 0, 1, 1, 0, 0]])


def test_the_decoder_is_the_encoders_adjoint():
    encoder = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1, dilation=2, bias=False), nn.Flatten(), nn.Linear(24, 3, bias=False)
    )
    vae, x, z = analogbnn.BidirectionalVAE(encoder, (2, 8, 5)), torch.randn(1, 2, 8, 5), torch.randn(1, 3)
    torch.testing.assert_close((vae.encode(x)[0] * z).sum(), (x * vae.decoder(z)).sum())


def test_one_set_of_cells_encodes_and_decodes_and_is_stored_once(tmp_path):
    x, z, hardware = torch.rand(9, 2, 6, 5), torch.randn(9, 3), Hardware(rows=8, programming_error=0.1)
    vae = convolutional()
    exact = analogbnn.deploy(vae, MTJ, Hardware.ideal(rows=8))
    torch.testing.assert_close((exact.encode(x), exact.decoder(z)), (vae.encode(x), vae.decoder(z)))
    tied, untied = (
        analogbnn.deploy(analogbnn.to_bayesian(each), MTJ, hardware, x) for each in (vae, convolutional(tied=False))
    )
    assert torch.equal(tied.mean.map.arrays[0].mean.T, tied.decoder[0].map.arrays[0].mean)
    assert prediction_cost(untied, x[:1], 1).cells - prediction_cost(tied, x[:1], 1).cells == 3 * (36 + 108)
    analogbnn.save_chip(tied, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", convolutional())(x), tied(x))


@pytest.mark.parametrize("cells", [1, 16])
def test_a_latent_has_the_shape_of_a_sum_of_its_cells(cells):
    latent, zeros = analogbnn.Latent(2, cells), torch.zeros(50_000, 2)
    on_chip = analogbnn.deploy(latent, devices.load("two-level:0.2"), Hardware.ideal())(zeros + 1, zeros + 3)
    expected = stats.binom(cells, 0.2).stats("s")
    assert stats.skew(on_chip.ravel()) == pytest.approx(expected, abs=0.04)
    assert (on_chip.mean().item(), on_chip.std().item()) == pytest.approx((1, 3), abs=0.04)
    difference = latent(zeros, zeros + 1) - analogbnn.Latent(2, cells)(zeros, zeros + 1)
    assert stats.kstest(difference.ravel() / 2**0.5, "norm").pvalue > 1e-3


def test_latent_noise_is_no_part_of_the_posterior():
    narrow, wide = (
        analogbnn.to_bayesian(analogbnn.BidirectionalVAE(nn.Sequential(layer), (3,), cells=n), rank=2, prior="gaussian")
        for layer in [nn.Linear(3, 2)]
        for n in (1, 9)
    )
    assert analogbnn.kl(narrow) == analogbnn.kl(wide) and "latent" in analogbnn.placement(wide)


def test_the_objectives_and_the_nll_agree_with_quadrature():
    (vae, x), count = small(), 40_000
    with torch.no_grad():
        grid, (mean, std) = torch.linspace(-8, 8, 4001)[:, None], vae.encode(x)
        likelihood = distributions.Bernoulli(logits=vae.decoder(grid)).log_prob(x).sum(1).double()
        posterior, prior = distributions.Normal(mean[0], std[0]), distributions.Normal(0.0, 1.0)
        nll = -special.logsumexp(likelihood + prior.log_prob(grid[:, 0])) - math.log(0.004)
        error, divergence = (
            -(likelihood * posterior.log_prob(grid[:, 0]).exp()).sum() * 0.004,
            distributions.kl_divergence(posterior, prior)[0],
        )

        error, divergence = float(error), float(divergence)

        def loss(objective, size=count):
            return (
                analogbnn.Autoencoding(objective=objective, beta=3)
                .objective_of(vae, x.expand(size, 6), count)
                .mean()
                .item()
            )

        assert loss("plain") == pytest.approx(error + divergence, abs=0.03)
        assert loss("beta") == pytest.approx(error + 3 * divergence, abs=0.03)
        assert loss("beta-tc", 1500) == pytest.approx(error + divergence, abs=0.2)  # one latent has no correlation
        assert nll - 0.01 < loss("iwae") < error + divergence - 0.1
    task = analogbnn.Autoencoding()
    assert task.statistics(draw(vae, x, count, task, 0), None)["nll"] == pytest.approx(nll, abs=0.02)


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_the_total_correlation_is_a_gaussians(correlation):
    means = distributions.MultivariateNormal(torch.zeros(2), torch.tensor([[1, correlation], [correlation, 1]])).sample(
        (1000,)
    )
    std = torch.full_like(means, 0.5)
    found = total_correlation(means + std * torch.randn_like(means), means, std, 50_000).mean()
    assert found == pytest.approx(-np.log(1 - (correlation / 1.25) ** 2) / 2, abs=0.06)


@pytest.mark.in_full
@pytest.mark.slow
def test_the_command_trains_deploys_and_shows_pictures(run, tmp_path):
    summary = run(
        "deploy",
        "--model",
        "bvae",
        "--set",
        "Images=digits",
        "--rank",
        "mean=8",
        "--epochs",
        30,
        "--inputs",
        10,
        "--samples",
        10,
    )
    assert summary["software"]["nll"] < 23 and abs(summary["ideal"]["changes"]["nll"]["change"]) < 0.2
    assert summary["size"]["full_cost"]["cells"] == 3 * (64 * 128 + 2 * 128 * 8 + 8)
    assert "Samples from the prior" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: analogbnn.BidirectionalVAE(nn.Sequential(nn.MaxPool1d(2), nn.Linear(2, 1)), (4,)),
            r"'0' \(MaxPool1d\)",
        ),
        (lambda: analogbnn.BidirectionalVAE(nn.Sequential(nn.Linear(2, 1)), (3,)), "layer '0' cannot take"),
        (lambda: analogbnn.BidirectionalVAE(nn.Sequential(nn.Linear(2, 1), nn.ReLU()), (2,)), "last layer"),
        (lambda: analogbnn.Latent(2, cells=0), "1 to 4096 cells"),
        (lambda: analogbnn.Autoencoding(objective="tc"), "unknown objective"),
        (lambda: analogbnn.Autoencoding().objective_of(small()[0], 255 * small()[1], 9), "from 0 to 1"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
