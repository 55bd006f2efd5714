import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from torch import nn

import analogbnn
import devices
from analogbnn.stats.divergences import energy_distances
from analogbnn.stats.tally import verdict
from crossbar import Hardware


@given(st.integers(32, 50), st.integers(32, 50), st.integers(0, 1000))
def test_energy_distance_is_the_sum_over_pairs(n, m, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, 1)), rng.exponential(size=(m, 1))
    energy = 2 * cdist(x, y).mean() - pdist(x).mean() - pdist(y).mean()
    expected = energy / np.sqrt((x.var(ddof=1) + y.var(ddof=1)) / 2)
    assert energy_distances(x[None], y[None]).item() == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 0.1, 1])
def test_a_shift_has_its_closed_form(shift):
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 200, 1))
    found = energy_distances(x, y + shift).ravel()
    expected = 2 * (stats.foldnorm.mean(shift / np.sqrt(2)) - stats.halfnorm.mean()) * np.sqrt(2)
    assert found.mean() == pytest.approx(expected, abs=4 * stats.sem(found), rel=0.005)


def test_verdicts():
    found = [verdict(*interval, margin=1) for interval in ((0, 0.9), (1.1, 2), (0.9, 1.1), (None, None))]
    assert found == ["equivalent", "different", "inconclusive", "inconclusive"]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))


def on_ideal(model, name, std=0.05):
    return analogbnn.deploy(analogbnn.to_bayesian(model, std), devices.load(name), Hardware.ideal())


@pytest.mark.parametrize("task", [analogbnn.Regression(), analogbnn.Classification()])
def test_a_gaussian_chip_is_equivalent_and_doubled_stds_are_different(model, task):
    bnn, x = analogbnn.to_bayesian(model), torch.randn(250, 8)
    same = analogbnn.compare(bnn, on_ideal(model, "gaussian"), x, task=task)
    doubled = analogbnn.compare(bnn, on_ideal(model, "gaussian", 0.1), x, task=task)
    assert (same.outputs.verdict, same.predictive.verdict) == ("equivalent", "equivalent")
    assert doubled.outputs.verdict == "different"
    assert abs(same.outputs.floor) < 0.002 < 0.03 < same.outputs.yardstick < doubled.outputs.distance


def test_shape_shows_in_a_single_term_even_among_many_outputs():
    layer = nn.Linear(1, 100)
    result = analogbnn.compare(analogbnn.to_bayesian(layer), on_ideal(layer, "lognormal:1"), torch.ones(20, 1))
    assert result.outputs.distance == pytest.approx(0.114, abs=0.01)
    assert result.predictive is None


def test_the_worst_coordinate_is_found(model):
    bnn, other = analogbnn.to_bayesian(model), analogbnn.to_bayesian(model)
    other[2].bias.data[2] += 0.1
    result = analogbnn.compare(bnn, other, torch.randn(50, 8)).outputs
    assert result.worst_coordinate == 2
    assert result.worst_distance == pytest.approx(4 * result.distance, rel=0.1)


def test_a_seed_repeats_and_any_two_modules_compare(model):
    chip, x = on_ideal(model, "mtj"), torch.randn(30, 8)
    first, again, other = (analogbnn.compare(chip, chip, x, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first.outputs.yardstick is None
    assert analogbnn.compare(model, on_ideal(model, "mtj", std=0), x).outputs.distance < 1e-10
    assert analogbnn.compare(chip, chip, x[:1]).outputs.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"samples": 1}, "at least 2"),
        ({"samples": 10**12}, "limit"),
        ({"task": "regression"}, "Regression"),
        ({"inputs": torch.zeros(0, 8)}, "at least one"),
        ({"inputs": torch.full((2, 8), torch.nan)}, "NaN"),
        ({"other": nn.Linear(8, 3)}, "4 outputs"),
    ],
)
def test_a_wrong_argument_names_its_cause(model, settings, cause):
    with pytest.raises(ValueError, match=cause):
        analogbnn.compare(**{"reference": model, "other": model, "inputs": torch.ones(2, 8)} | settings)
