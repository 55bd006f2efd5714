import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import analogbnn
import devices
from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.verdicts import Distance
from analogbnn.nn.examples import Examples
from analogbnn.progress import silent
from analogbnn.stats.checks import Check, agreement_check
from analogbnn.stats.divergences import energy_distances
from analogbnn.stats.tally import Tally, over_seeds
from analogbnn.tasks import monte_carlo
from crossbar import Hardware

RATES = runpy.run_path(Path(__file__).parents[2] / "scripts" / "error_rates.py")
Function, MTJ, CLASSES = RATES["Function"], devices.load("mtj"), analogbnn.Classification()
X = torch.randn(250, 20, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp(outputs=3):
    return nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, outputs))


def noise(x, outputs):
    return torch.randn(len(x), outputs)


@pytest.mark.parametrize("samples", [2, 5, 8])
def test_few_samples_leave_no_bias_and_say_how_many_would_decide(samples):
    x, y = np.random.default_rng(0).exponential(size=(2, 40_000, samples, 1))
    distances = energy_distances(x, y).ravel()
    assert abs(distances.mean()) < 4 * stats.sem(distances)
    bnn = analogbnn.to_bayesian(mlp(30))
    found = analogbnn.compare(bnn, bnn, X, samples).outputs
    assert found.verdict == "inconclusive" and f"{found.samples_needed:,} samples would decide" in found.reason
    assert analogbnn.compare(bnn, bnn, X, min(found.samples_needed, 200)).outputs.verdict == "equivalent"


@pytest.mark.parametrize(("count", "students_fails"), [(10, True), (40, False)])
def test_the_upper_bound_covers_the_mean_of_skewed_values(count, students_fails):
    tally, null, rng = Tally(), Tally(), np.random.default_rng(0)
    for each in (tally, null):
        each.add(rng.exponential(size=(count, 20_000)))
    plain, allowing = ((tally.bounds(0.01, 0.04, skewed, null).high < 1).mean() for skewed in (False, True))
    assert allowing < min(0.04, plain) and (plain > 0.04) == students_fails


@pytest.mark.parametrize("seeds", [2, 5])
def test_intervals_over_seeds_cover(seeds):
    values = np.random.default_rng(0).normal(size=(2000, seeds))
    assert np.mean([low < 0 < high for low, high in (over_seeds(each, [0.1] * seeds) for each in values)]) > 0.94


@pytest.mark.parametrize(("level", "case"), [("outputs", 0), ("predictive", 1), ("predictive", 3)])
def test_a_distance_at_the_margin_is_measured_and_is_not_equivalent(level, case):
    found = [RATES["judged"](RATES["AT_THE_MARGIN"][level][case](1), 100, 200, seed).levels[level] for seed in range(8)]
    assert sum(each.verdict != "inconclusive" for each in found) <= 1
    assert sum(each.low < each.margin < each.high for each in found) >= 7


@pytest.mark.parametrize(
    ("outputs", "other", "check"),
    [
        (100, lambda x: noise(x, 100) * (1 + 2 * (torch.arange(100) == 7)), "worst output"),
        (10, lambda x: noise(x, 10) * torch.where(torch.rand(len(x), 1) < 0.02, 1000, 1), "variance"),
        (10, lambda x: noise(x, 10) * torch.where(torch.rand(len(x), 1) < 0.0004, 1000, 1), "blow-ups"),
        (10, lambda x: noise(x, 1).expand(-1, 10), "correlation"),
        (10, lambda x: noise(x, 1) * x[:, :10].sign(), "correlation"),
        (40, lambda x: noise(x, 39)[:, [0, *range(39)]], "worst pair"),
    ],
)
def test_what_the_average_hides_is_found_and_named(outputs, other, check):
    found = analogbnn.compare(Function(lambda x: noise(x, outputs)), Function(other), X).outputs
    assert found.distance < found.margin and (found.verdict, found.failed) == ("different", check)
    assert check in found.reason.lower()


@pytest.mark.parametrize("task", [None, CLASSES])
@pytest.mark.parametrize("mask", [-1e9, torch.finfo(torch.float32).min, -math.inf])
def test_a_masked_logit_hides_nothing(mask, task):
    def masked(network):
        return nn.Sequential(network, Function(lambda y: nn.functional.pad(y, (0, 20), value=mask)))

    bnn = analogbnn.to_bayesian(mlp(), 0.02)
    chip = analogbnn.deploy(bnn, MTJ, Hardware(adc_bits=3), X)
    found, expected = (
        analogbnn.compare(wrap(bnn), wrap(chip), X[:50], 40, task) for wrap in (masked, lambda each: each)
    )
    assert found.outputs.verdict == "different"
    assert [each.distance for each in found.levels.values()] == pytest.approx(
        [each.distance for each in expected.levels.values()], rel=0.1, abs=0.02
    )


@pytest.mark.parametrize("std", [0.0, 1.0])
def test_a_small_output_counts_beside_a_large_one_and_rounding_does_not(std):
    def network(shift, rounding=1.0):
        return Function(
            lambda x: (x[:, :2] + std * noise(x, 2) + torch.tensor([0, shift])) * torch.tensor([1e8, 1e-4]) * rounding
        )

    assert analogbnn.compare(network(0), network(0.5), X).outputs.worst_coordinate == 1
    assert analogbnn.compare(network(0), network(0.5), X).outputs.verdict == "different"
    assert analogbnn.compare(network(0), network(0, 1 + 3e-7), X).outputs.verdict == "equivalent"


def test_stds_below_rounding_are_no_difference():
    bnn = analogbnn.to_bayesian(mlp(), 1e-9)
    assert (
        analogbnn.compare(bnn, analogbnn.deploy(bnn, MTJ, Hardware.ideal(rows=7)), X, 10).outputs.verdict
        == "equivalent"
    )


def test_a_chip_with_no_noise_does_not_pass_under_the_references_own():
    fixed = Function(lambda x: 0.5 * (torch.arange(10) == 0).expand(len(x), 10))
    found = analogbnn.compare(Function(lambda x: 3 * noise(x, 10)), fixed, X, task=CLASSES)
    truth = math.exp(0.5) / (9 + math.exp(0.5)) - 0.1
    assert found.predictive.verdict == "different" and found.predictive.distance == pytest.approx(truth, rel=0.2)
    assert found.uncertainty_kept == pytest.approx(0, abs=1e-9)


def test_each_token_has_its_own_softmax(tmp_path):
    bnn, tokens = analogbnn.to_bayesian(nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 5))), torch.randint(20, (60, 4))
    moved = nn.Sequential(bnn, Function(lambda y: y + 3 * (torch.arange(4) == 0)[:, None]))
    assert analogbnn.compare(bnn, moved, tokens, task=CLASSES).predictive.verdict == "equivalent"
    tags = torch.randint(5, (60, 4)).masked_fill(tokens < 3, -100)
    found = analogbnn.study(bnn, tokens, tags, samples=10)
    with analogbnn.mean_weights(bnn):
        assert found.scores.loc["software", "nll"] == pytest.approx(
            nn.functional.cross_entropy(bnn(tokens).mT, tags).item(), abs=0.03
        )
    analogbnn.write_report(found, tmp_path)


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.places = nn.Embedding(1, 20)

    def forward(self, x):
        return x + self.places(torch.zeros(1, dtype=torch.int64))


@pytest.mark.parametrize(
    "make",
    [
        lambda: analogbnn.to_bayesian(Positions()),
        lambda: Function(lambda x: x + torch.randn(20) + 0.1 * noise(x, 20)),
        lambda: Function(lambda x, rng=np.random.default_rng(0): x + torch.tensor(rng.normal(size=20))),  # noqa: B008
    ],
)
def test_a_draw_that_a_batch_shares_is_sampled_one_row_at_a_time(make):
    network = make()
    assert analogbnn.compare(network, network, X[:50], 100).outputs.verdict == "equivalent"


def test_a_reference_that_does_not_pass_against_itself_gives_no_verdict():
    calls = iter(range(10**6))
    drifting = Function(lambda x: noise(x, 3) + 0.1 * next(calls))
    with pytest.warns(UserWarning, match="does not pass against itself"):
        found = analogbnn.compare(drifting, Function(lambda x: noise(x, 3)), X[:50]).outputs
    assert (found.verdict, found.failed) == ("inconclusive", "reference")


def test_a_deterministic_network_is_judged_against_the_spread_over_inputs(tmp_path):
    found = analogbnn.compare(Function(lambda x: 5 * x), Function(lambda x: 5 * x + 0.2), X, 4)
    assert found.outputs.distance == pytest.approx((0.2**2 / (5 * X).var(0, correction=0)).mean().item(), rel=1e-3)
    assert found.uncertainty_kept is None
    result = analogbnn.study(mlp(), X, hardware=Hardware(adc_bits=3), budget=True)
    assert (
        result.summary["budget"]["effects"][0]["effect"] == "ADC"
        and result.summary["ideal"]["outputs"]["verdict"] == "equivalent"
    )
    page = analogbnn.write_report(result, tmp_path).read_text()
    assert "adc_bits = 5 in" in page and "hardware-aware" not in page


def test_the_three_levels_differ_for_a_chip_that_lost_its_noise():
    model = nn.Linear(20, 3)
    model.weight.data *= 10
    found = analogbnn.compare(analogbnn.to_bayesian(model, 0.02), analogbnn.to_bayesian(model, 0.004), X, task=CLASSES)
    assert [each.verdict for each in found.levels.values()] == ["different", "equivalent", "equivalent"]
    assert found.uncertainty_kept == pytest.approx(0.2**2, rel=0.1)


def test_changed_decisions_are_counted():
    flipped = Function(lambda x: 100 * x[:, :2] * torch.where(x[:, 2:3] > 1, -1, 1))
    found = analogbnn.compare(Function(lambda x: 100 * x[:, :2]), flipped, X, 20, CLASSES).decisions
    assert found.verdict == "different" and found.distance == pytest.approx((X[:, 2] > 1).float().mean().item())


def test_few_inputs_that_all_agree_decide_nothing():
    model = mlp()
    found = analogbnn.compare(model, model, X[:50], 4, CLASSES).decisions
    assert found.distance == 0 and found.high == pytest.approx(stats.binomtest(0, 50).proportion_ci(0.92).high)
    assert found.verdict == "inconclusive" and found.inputs_needed == 110
    assert analogbnn.compare(model, model, X[:110], 4, CLASSES).decisions.verdict == "equivalent"
    of_five_tokens = analogbnn.compare(model, model, X.view(50, 5, 20), 4, CLASSES).decisions
    assert of_five_tokens.verdict == "equivalent"


@pytest.mark.parametrize("count", [50, 110, 160, 250, 872])
def test_a_share_of_changed_decisions_at_the_margin_passes_as_rarely_as_is_stated(count):
    passing = [k for k in range(40) if agreement_check(np.arange(count) < k, 0.04).verdict == "equivalent"]
    assert stats.binom.pmf(passing, count, 0.03).sum() < 0.05 and bool(passing) == (count > 106)


def test_beside_few_compared_inputs_the_test_set_gives_the_agreement():
    model = mlp()
    hardware = Hardware(adc_bits=4, output_noise=None)
    chip = analogbnn.deploy(model, MTJ, hardware, X)
    y = model(X).argmax(1)
    changed = (chip(X).argmax(1) != y).double().mean()
    found = analogbnn.study(model, X, y, chip=chip, inputs=20, samples=2).analog.comparison.decisions
    assert changed > 0 and found.distance == pytest.approx(changed) and found.checks[0].value == found.distance


def test_a_study_draws_only_as_many_samples_as_the_verdict_needs():
    bnn, drawn = analogbnn.to_bayesian(mlp(1)), {}
    for name, arguments in {
        "clear": {"hardware": Hardware(adc_bits=2)},
        "hard": {"ideal": True},
        "given": {"samples": 7},
    }.items():
        found = analogbnn.study(bnn, X[:40], device="gaussian", **arguments)
        drawn[name] = found.summary["sampling"]["samples"], found.summary["outputs"]["verdict"]
    assert drawn["clear"] == (32, "different") and drawn["given"][0] == 7
    assert drawn["hard"][0] > 100 and drawn["hard"][1] == "equivalent"


def test_a_poor_reference_is_warned_of():
    model = nn.Sequential(mlp(), nn.Dropout(0.3), Function(lambda y: 100 * y))
    with (
        pytest.warns(UserWarning, match="dropout, which is switched off"),
        pytest.warns(UserWarning, match="badly calibrated"),
    ):
        found = analogbnn.study(model, X, torch.arange(250) % 3, samples=4, ideal=True)
    assert len(found.summary["warnings"]) == 2


def test_a_check_that_lies_beyond_its_margin_says_alone_what_would_decide():
    level = Distance(0.02, 0.011, 0.029, "inconclusive", 0.005, 0, 0.7, 0.0, None)
    vague = Check("worst output", 0.7, -0.001, 2.7, 0.025, "inconclusive", None, 320_000)
    beyond = level.with_checks(vague, Check("average", 0.02, 0.011, 0.029, 0.005, "inconclusive", None, 28))
    assert (beyond.failed, beyond.inputs_needed) == ("average", 28) and "28 inputs would decide" in beyond.reason
    within = level.with_checks(Check("average", 0.003, 0.001, 0.006, 0.005, "inconclusive", None, 28), vague)
    assert within.inputs_needed == 320_000


def test_a_round_keeps_the_samples_of_the_one_before_and_adds_new_ones(monkeypatch):
    monkeypatch.setattr(monte_carlo, "VALUES_A_BLOCK", 1000)  # so that the two rounds have other blocks
    bnn = analogbnn.to_bayesian(nn.Linear(4, 2), std=0.1)
    rounds = Rounds(bnn, Examples(10 * torch.randn(40, 4)), None, 10, None, 0, silent)
    later, first = (rounds.at(count).samples.kept()["outputs"] for count in (100, 32))
    assert later.shape == (40, 100, 2) and np.array_equal(later[:, :32], first)
    assert all(len(np.unique(each, axis=0)) == 100 for each in later)
    gap = (later[:, 32:].mean(1) - first.mean(1)) / (later.std(1) * (1 / 32 + 1 / 68) ** 0.5)
    assert np.abs(gap).max() < 4.5  # each input's new samples are its own


def test_a_figure_right_at_its_margin_asks_for_no_absurd_number_of_inputs():
    check = agreement_check(np.arange(600) < 18, 0.05)
    found = Distance(check.value, check.low, check.high, check.verdict, check.margin, 0, 0.0, 0.0, None)
    assert found.with_checks(check).reason.endswith("lies too near it to be decided.")
