import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import nn

import analogbnn
import devices
from analogbnn.stats.divergences import energy_distances, tail_shifts
from analogbnn.tasks.monte_carlo import draw
from crossbar import Hardware
from crossbar.engines.differentiable import differentiable_product

LOGNORMAL = devices.load("lognormal:0.6")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_gradients_match_finite_differences_also_where_an_input_is_zero():
    x, mean, std = (torch.rand(size, dtype=torch.float64) for size in ((5, 3), (19, 3), (19, 3)))
    x[0, 1] = 0
    inputs = [each.requires_grad_() for each in (x, mean, std)]
    assert torch.autograd.gradcheck(lambda *each: differentiable_product(*each, LOGNORMAL.shape, 7), inputs)


def test_gradients_are_unbiased_and_see_the_shape():
    x, mean, std = (torch.tensor([each], requires_grad=True) for each in ([1.0, -0.5], [0.3, 0.2], [0.5, 0.8]))
    m, a = (x * mean).sum(), x * std
    exact = torch.cat(
        torch.autograd.grad(m**3 + 3 * m * (a**2).sum() + LOGNORMAL.shape.skew * (a**3).sum(), (x, mean, std)), 1
    )

    def sampled(shape, key):
        third_moment = (differentiable_product(x.expand(20_000, 2), mean, std, shape, key) ** 3).mean()
        return torch.cat(torch.autograd.grad(third_moment, (x, mean, std)), 1)

    for shape in (LOGNORMAL.shape, devices.Shape("gaussian")):
        found = torch.cat([sampled(shape, key) for key in range(50)])
        assert ((found.mean(0) - exact).abs() < 4 * found.std(0) / 50**0.5).all() == (shape == LOGNORMAL.shape)


def test_the_backward_pass_stores_no_draws():
    x, mean, saved = torch.randn(200, 30), torch.randn(40, 30, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.numel()) or each, lambda each: each):
        differentiable_product(x, mean, mean.detach().abs(), LOGNORMAL.shape, 1)
    assert sum(saved) == x.numel() + 2 * mean.numel()


def test_a_network_with_device_noise_is_its_chip_and_has_the_shapes_kl():
    bnn, x = analogbnn.to_bayesian(nn.Conv2d(2, 4, 1, groups=2), noise=LOGNORMAL), torch.randn(40, 2, 2, 2)
    for device, verdict in ((LOGNORMAL, "equivalent"), (devices.load("gaussian"), "different")):
        assert analogbnn.compare(bnn, analogbnn.deploy(bnn, device, Hardware.ideal()), x).outputs.verdict == verdict
    assert analogbnn.kl(bnn).item() == pytest.approx(LOGNORMAL.shape.kl(bnn.map.posterior.mean.detach(), 0.05).sum())


def test_training_with_device_noise_learns(run, refused):
    summary = run(
        "deploy", "--device", "lognormal:0.6", "--ideal", "--train-noise", "device", "--epochs", 10, "--inputs", 30
    )
    assert summary["software"]["accuracy"] > 0.9
    assert "discrete" in refused("deploy", "--device", "two-level:0.3", "--train-noise", "device")


@pytest.mark.parametrize(
    ("name", "terms", "distance"),
    [("lognormal:1", 1, 0.114), ("lognormal:1", 16, 0.018), ("student-t:3", 4, 0.008), ("gaussian", 3, 0)],
)
def test_the_diagnosis_of_equal_terms(name, terms, distance):
    found = analogbnn.diagnose(analogbnn.to_bayesian(nn.Linear(terms, 2)), torch.ones(3, terms), devices.load(name))[
        "Linear"
    ]
    assert found.effective_fan_in == pytest.approx(terms)
    # Sampled distances divide by a sample's std, which for these tails is mostly too small.
    assert found.distance == pytest.approx(distance, rel=0.3, abs=1e-5)
    assert (found.at_risk is None) == (name == "gaussian")
    assert (found.excess_kurtosis is None) == (name == "student-t:3")


@pytest.mark.parametrize("name", ["mtj", "lognormal:0.6", "student-t:4", "two-level:0.1"])
def test_the_diagnosis_agrees_with_the_exact_engine(name):
    bnn, x = analogbnn.to_bayesian(nn.Linear(4, 1)), torch.tensor([[2.0, -1.0, 0.5, 0.0]])
    chip = analogbnn.deploy(bnn, devices.load(name), Hardware.ideal())
    found = analogbnn.diagnose(chip, x)["Linear"]
    ours, gaussian, again = (
        draw(each, x.expand(40, 4), 10_000, None, k)["outputs"] for k, each in enumerate((chip, bnn, bnn))
    )
    distances, (shifts, errors) = energy_distances(ours, gaussian).ravel(), tail_shifts(gaussian, ours, again)
    assert found.distance == pytest.approx(distances.mean(), abs=4 * stats.sem(distances))
    blur = 0.12 if name == "two-level:0.1" else 0.02  # the inversion smooths over a hard edge
    assert found.tail_shift == pytest.approx(max(shifts, key=abs), abs=4 * errors.max() + blur)
    if name != "student-t:4":
        for figure, sampled in ((found.skew, stats.skew(ours, 1)), (found.excess_kurtosis, stats.kurtosis(ours, 1))):
            assert figure == pytest.approx(float(sampled.mean()), abs=4 * float(stats.sem(sampled.ravel())))


def test_tail_shifts_have_their_closed_form_and_error():
    rng, size = np.random.default_rng(0), (100, 1000, 1)
    found = [
        tail_shifts(rng.normal(size=size), rng.laplace(0, 0.5**0.5, size), rng.normal(size=size)) for _ in range(30)
    ]
    shifts, errors = map(np.array, zip(*found, strict=True))
    assert shifts.mean() == pytest.approx(np.log(0.002) / 2**0.5 / special.ndtri(0.001) - 1, abs=0.015)
    assert shifts.std() == pytest.approx(errors.mean(), rel=0.35)
    assert np.isnan(tail_shifts(*rng.normal(size=(3, 10, 100, 1)))[1]).all()
