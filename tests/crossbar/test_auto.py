import numpy as np
import pytest
import torch
from scipy import stats

import devices
from crossbar import Array, Hardware
from crossbar.engines.auto import DISTANCE_BOUND, TAIL_BOUND, least_fan_in
from crossbar.usage import usage
from devices.shapes import characteristic

ROWS, READS = 600, 40_000


def case(name):
    """One read's inputs, and stds of (outputs, inputs)."""
    generator = torch.Generator().manual_seed(0)
    x, std = torch.randn(ROWS, generator=generator), 0.5 + torch.rand(12, ROWS, generator=generator)
    if name == "sparse":
        x[3:] = 0
    elif name == "outlier channel":
        x[7] = 60
    elif name == "outlier std":
        std[0, 5] = 200
    elif name == "one std":
        x[7], std[:] = 60, 1
    return x, std


def samples(engine, device, x, std, seed=0):
    array = Array(std - 1, std, devices.load(device), Hardware.ideal(), seed, engine=engine)
    y = array(x.expand(READS, -1))
    return ((y - (std - 1) @ x) / (std.square() @ x.square()).sqrt()).numpy(), usage(array)


def least_p_value(first, second):
    """Of the first output's distribution, and of all the outputs' counts in each far tail."""
    counts = ([np.count_nonzero(side * each > 3.5) for each in (first, second)] for side in (1, -1))
    tails = [stats.binomtest(ours, ours + theirs).pvalue for ours, theirs in counts if ours + theirs]
    return min(stats.ks_2samp(first[:, 0], second[:, 0]).pvalue, *tails, 1)


@pytest.mark.parametrize("device", ["student-t:5", "lognormal:0.25", "bimodal:6"])
@pytest.mark.parametrize("name", ["dense", "sparse", "outlier channel", "outlier std", "one std"])
def test_it_cannot_be_told_from_the_exact_engine_where_the_gaussian_one_can(device, name):
    (exact, _), (auto, used) = samples("exact", device, *case(name), seed=1), samples("auto", device, *case(name))
    assert least_p_value(exact, auto) > 1e-4 and used.engine == "hybrid"
    if name != "dense":
        assert least_p_value(exact, samples("gaussian", device, *case(name))[0]) < 1e-4
        assert used.exact_share > 0


def test_it_draws_only_the_dominant_inputs_cell_by_cell():
    assert samples("auto", "mtj", *case("dense"))[1].exact_share == 0
    assert samples("auto", "mtj", *case("outlier channel"))[1].exact_share == pytest.approx(1 / ROWS)


@pytest.mark.parametrize(
    ("device", "std", "settings", "engine"),
    [
        ("pcm", 0.1, {}, "gaussian"),
        ("rram", 0.1, {}, "hybrid"),
        ("rram", 0.1, {"rows": 16}, "exact"),
        ("rram", 0.1, {"read_interval": 0.01}, "exact"),
        ("lognormal:1", 0.1, {}, "exact"),
        ("mtj", 0.0, {}, "noiseless"),
    ],
)
def test_each_array_gets_the_cheapest_engine_and_the_right_variance(device, std, settings, engine):
    torch.manual_seed(0)
    hardware, x = Hardware(dac_bits=None, adc_bits=None, output_noise=None, **settings), torch.randn(3000, 300) ** 3
    array = Array(torch.randn(20, 300), std, devices.load(device), hardware, engine="auto")
    errors, variances = array(x) - x @ array.mean.T, x.square() @ array.std.T.square()
    assert usage(array).engine == engine
    found, expected = ((each / (variances + 1)).mean().item() for each in (errors.square(), variances))
    assert found == pytest.approx(expected, rel=0.1, abs=1e-6)


@pytest.mark.parametrize("device", ["mtj", "rram", "student-t:4", "lognormal:0.25", "bimodal:6", "uniform"])
def test_the_bounds_hold_for_any_terms_of_that_effective_fan_in(device):
    shape, rng = devices.load(device).shape, np.random.default_rng(0)
    least, checked = least_fan_in(shape), 0
    for _ in range(60):
        terms = rng.exponential(size=rng.integers(least, 8 * least)) ** rng.uniform(0, 1.2)
        if (terms**2).sum() ** 2 / (terms**4).sum() >= least:
            function, checked = characteristic.of_sums(shape, terms[None]), checked + 1
            assert characteristic.distance_from_gaussian(function)[0] < DISTANCE_BOUND
            assert abs(characteristic.tail_shift(function[0])) < TAIL_BOUND
    assert checked > 10


@pytest.mark.parametrize("engine", ["auto", "gaussian", "exact"])
def test_a_loaded_state_replaces_what_an_engine_has_worked_out(engine):
    x, hardware = torch.randn(50, 40), Hardware.ideal()
    noisy, *others = (Array(torch.eye(40), std, devices.load("mtj"), hardware, engine=engine) for std in (1, 0, 2))
    for other in others:
        other(x)
        other.load_state_dict(noisy.state_dict())
        assert torch.equal(other(x), noisy(x))


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_size_of_the_inputs_does_not_matter(size):
    x, std = case("outlier channel")
    assert samples("auto", "mtj", x * size, std)[0].std() == pytest.approx(1, abs=0.01)
