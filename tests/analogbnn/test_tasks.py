import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from sklearn import metrics
from torch import nn

from analogbnn import Classification, Regression
from analogbnn.nn.examples import Examples
from analogbnn.stats.divergences import energy_distances
from analogbnn.tasks.scoring import changes, measure

RNG = np.random.default_rng


@pytest.mark.parametrize(
    ("task", "targets"), [(Regression(shift=3, scale=2), torch.arange(9.0)), (Classification(), torch.arange(9) % 2)]
)
def test_the_scored_nll_is_the_training_loss(task, targets):
    examples = Examples(torch.tensor(RNG(0).normal(size=(9, 2))), targets)
    scores = task.scores(measure(nn.Identity(), task, examples, seed=0))
    assert scores["nll"] == pytest.approx(task.loss(nn.Identity(), examples, 9).mean().item())


def test_regression_scores_of_a_mixture_match_integration():
    mean, noise, y = np.array([0.0, 1.0, 3.0]), np.array([0.5, 1.0, 2.0]), 0.7
    found = Regression().statistics({"mean": mean[None, :, None], "noise": noise[None, :, None]}, np.array([y]))

    def cdf(x):
        return stats.norm.cdf(x, mean, noise).mean()

    crps = integrate.quad(lambda x: cdf(x) ** 2, -30, y)[0] + integrate.quad(lambda x: (1 - cdf(x)) ** 2, y, 30)[0]
    assert found["crps"].item() == pytest.approx(crps)
    assert found["nll"].item() == pytest.approx(-np.log(stats.norm.pdf(y, mean, noise).mean()))
    assert (found["epistemic"].item(), found["aleatoric"].item()) == pytest.approx((7 / 3, 1.75))


@pytest.mark.parametrize("claimed", [1.0, 0.5])
def test_coverage_has_its_closed_form(claimed):
    task, size = Regression(), (20_000, 2, 1)
    draws = {"mean": np.zeros(size), "noise": np.full(size, claimed)}
    scores = task.scores(task.statistics(draws, RNG(0).normal(size=20_000)))
    assert scores["coverage_90"] == pytest.approx(2 * stats.norm.cdf(1.6449 * claimed) - 1, abs=0.012)
    assert (scores["calibration_error"] < 0.01) == (claimed == 1)


def test_classification_scores_match_scikit_learn():
    task, logits, labels = Classification(), RNG(0).normal(size=(300, 5, 4)), RNG(1).integers(4, size=300)
    each = special.softmax(logits, axis=2)
    mean, scores = each.mean(1), task.scores(task.statistics({"outputs": logits}, labels))
    assert scores["accuracy"] == metrics.accuracy_score(labels, mean.argmax(1))
    assert scores["nll"] == pytest.approx(metrics.log_loss(labels, mean))
    assert scores["brier"] == pytest.approx(4 * metrics.mean_squared_error(np.eye(4)[labels], mean))
    assert scores["epistemic_entropy"] == pytest.approx(stats.entropy(each, mean[:, None], axis=2).mean())


@pytest.mark.parametrize("sharpening", [1, 3])
def test_calibration_error_sees_overconfidence(sharpening):
    task, logits = Classification(), RNG(0).normal(size=(30_000, 1, 3))
    labels = (logits[:, 0] + RNG(1).gumbel(size=(30_000, 3))).argmax(1)
    error = task.scores(task.statistics({"outputs": sharpening * logits}, labels))["calibration_error"]
    assert error < 0.015 if sharpening == 1 else error > 0.15


def test_changes_are_paired():
    task, logits, labels = Classification(), RNG(0).normal(size=(200, 2, 3)), RNG(1).integers(3, size=200)
    before = task.statistics({"outputs": logits}, labels)
    change = changes(task, before, before | {"nll": before["nll"] + 0.01}, seed=0)["nll"]
    assert (change.low, change.change, change.high) == pytest.approx((0.01, 0.01, 0.01))


def test_the_predictive_distance_is_that_of_sampled_observations():
    rng, size = RNG(0), (400, 100, 1)
    first, second = (
        {"mean": rng.normal(m, 1, size), "noise": rng.uniform(0.5, s, size)} for m, s in ((0, 1), (0.3, 2))
    )
    sampled = energy_distances(*(rng.normal(each["mean"], each["noise"]) for each in (first, second))).ravel()
    found = Regression().predictive_terms(first, second, first)["average"]
    assert found.mean() == pytest.approx(sampled.mean(), abs=4 * stats.sem(sampled))
    assert found.std() < sampled.std() and found.mean() > 10 * stats.sem(sampled)
