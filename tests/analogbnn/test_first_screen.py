"""A first screen gives the answer that was asked for, and never contradicts itself."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.chip_yield import YIELD
from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.report.study.advice import things_to_try
from analogbnn.report.study.study_page import study_page
from crossbar import Hardware
from crossbar.read_cost import OF_THE_TILES

X = torch.randn(3000, 8, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
X[:, 0] += 2 * Y - 1  # so that no decision is close


def classifier():
    model = nn.Linear(8, 2, bias=False)
    model.weight.data = torch.eye(2, 8)[:1] * torch.tensor([[-8.0], [8.0]])
    return model


def studied(output_noise, examples=2000, **options):
    arguments = {"hardware": Hardware(output_noise=output_noise), "calibration": X[2000:], "optimise": False}
    return analogbnn.study(classifier(), X[:examples], Y[:examples], **arguments | options)


def test_a_deterministic_networks_headline_is_about_its_decisions_and_names_what_differs():
    page = study_page(result := studied(0.05))
    assert page.headline.startswith("Equivalent: the realistic chip gives the software network's decisions.")
    assert "On the outputs it is different." in page.headline and page.tone == "open"
    assert page.lead[0].startswith("Main cause: output noise") and result.summary["level"] == "decisions"
    assert (page.next_step.call, page.next_step.arguments) == ("solve", {"level": "decisions"})
    asked = study_page(studied(0.05, level="outputs"))
    assert asked.headline.startswith("Different:") and asked.tone == "bad"


def test_a_headline_says_which_other_levels_are_inconclusive():
    page = study_page(studied(None, examples=30, level="outputs"))
    assert page.headline.startswith("Equivalent:") and "On the decisions it is inconclusive." in page.headline
    assert page.tone == "open"


@pytest.mark.parametrize(
    ("noise", "examples", "verdict"), [(0.05, 2000, "equivalent"), (0.05, 50, "inconclusive"), (1.0, 2000, "different")]
)
def test_a_score_is_judged_against_its_tolerance(noise, examples, verdict):
    result = studied(noise, examples, tolerance={"accuracy": 0.01})
    assert result.summary["tolerance"] == {"accuracy": {"allowed": 0.01, "verdict": verdict}}
    assert study_page(result).headline.startswith(f"{verdict.capitalize()}: the accuracy changes by")


def test_a_tolerance_or_a_level_that_cannot_be_judged_is_refused(refused):
    with pytest.raises(ValueError, match=r"`tolerance`.*'acuracy'.*accuracy"):
        studied(0.05, tolerance={"acuracy": 0.01})
    with pytest.raises(ValueError, match="there is no task"):
        analogbnn.study(classifier(), X[:100], level="decisions")
    assert "SCORE=CHANGE" in refused("deploy", "--tolerance", "1%")


def test_the_yield_is_of_the_headlines_level_and_a_low_one_is_in_the_headline():
    result = studied(0.05, chips=3)
    assert any(text.startswith("The yield is 100%") for text in study_page(result).lead)
    assert studied(0.05, chips=3, level="outputs").record(YIELD).good == 0
    lucky = replace(result, records={YIELD.name: replace(result.record(YIELD), good=0.3)})
    assert "only 30% of such chips" in study_page(lucky).headline and "such chips" not in study_page(result).headline


def test_a_chip_that_will_not_last_says_so_in_its_headline():
    model = nn.Linear(8, 2)  # its threshold moves as the weights drift, since the bias does not
    model.weight.data, model.bias.data = classifier().weight.data, torch.tensor([5.6, -5.6])
    hardware = Hardware(output_noise=None, drift_compensation=False)
    result = analogbnn.study(model, X[:2000], Y[:2000], "pcm", hardware, X[2000:], optimise=False, ages=[1, 3e7])
    assert "By 347 days it is different." in study_page(result).headline


def test_a_remedy_that_did_not_help_is_named():
    broad, narrow = (analogbnn.to_bayesian(classifier(), std) for std in (0.5, 0.01))  # the circuit drowns the second

    def lead(network, unconstrained):
        options = {"calibration": X[2000:], "optimise": False, "samples": 32}
        return " ".join(
            study_page(analogbnn.study(network, X[:100], Y[:100], unconstrained=unconstrained, **options)).lead
        )

    assert "training did not help" in lead(narrow, broad) and "did not help" not in lead(broad, narrow)


def test_a_costly_network_is_scored_on_fewer_examples_unless_its_decisions_must_hold(monkeypatch):
    monkeypatch.setattr("analogbnn.comparing.sampling_options._COSTLY", 1)
    bnn = analogbnn.to_bayesian(classifier(), 0.5)
    options = {"calibration": X[2000:], "optimise": False, "samples": 8, "unconstrained": bnn}
    with pytest.warns(UserWarning, match="1,000 of the 2,000 test examples"):
        assert analogbnn.study(bnn, X[:2000], Y[:2000], **options).examples["test"] == 1000
    assert analogbnn.study(bnn, X[:2000], Y[:2000], level="decisions", **options).examples["test"] == 2000
    assert analogbnn.study(bnn, X[:2000], Y[:2000], tolerance={"accuracy": 0.01}, **options).examples["test"] == 2000
    assert analogbnn.study(bnn, X[:2000], Y[:2000], full=True, **options).examples["test"] == 2000


def test_a_costly_networks_study_has_one_chip_and_the_same_verdicts(monkeypatch, tmp_path):
    monkeypatch.setattr("analogbnn.comparing.sampling_options._COSTLY", 1)
    bnn = analogbnn.to_bayesian(classifier(), 0.02)
    short, full = (
        analogbnn.study(bnn, X[:100], Y[:100], calibration=X[2000:], samples=8, full=full) for full in (False, True)
    )
    assert [*short.chips] == ["realistic chip"] and len(full.chips) == 3
    assert short.analog.comparison == full.analog.comparison
    analogbnn.write_report(short, tmp_path)
    assert "no other chip was simulated" in (tmp_path / "report.html").read_text()

    def rounds(**options):
        return analogbnn.study(bnn, X[:100], Y[:100], calibration=X[2000:], optimise=False, **options).sampling.samples

    assert rounds() in (64, 128, 512) and rounds(full=True) in (100, 400, 1600)

    spending, costs = short.summary["spending"], [full.chips[name].cost for name in [*full.chips][1:]]
    changed = *OF_THE_TILES, "input preparation", "data movement"
    plain, optimised = (sum(cost.items[name].energy for name in changed) for cost in costs)
    assert spending["extra_tiles"] == costs[1].tiles - costs[0].tiles
    assert 1.1 < spending["energy_factor"] == pytest.approx(optimised / plain, rel=0.05)


def test_a_given_chip_and_its_unconstrained_network_are_scored_on_the_same_examples():
    chip = analogbnn.deploy(classifier(), devices.load("mtj"), calibration=X[2000:])
    noisy = torch.where(torch.arange(200) % 3 == 0, 1 - Y[:200], Y[:200])
    summary = analogbnn.study(classifier(), X[:200], noisy, chip=chip, unconstrained=classifier()).summary
    assert summary["remedy"]["software"]["accuracy"] == summary["software"]["accuracy"] == pytest.approx(133 / 200)


def test_poor_calibration_inputs_are_named_and_no_other_remedy_is():
    page = study_page(studied(None, 500, calibration=X[2000:] / 10))
    assert "the converters clip" in page.lead[0] and page.lead[0].endswith("inputs that are like these.")
    assert page.next_step is None


@pytest.mark.parametrize("noise", [None, 1.0])
def test_the_next_step_of_a_given_chip_is_about_that_chip(noise):
    chip = analogbnn.deploy(classifier(), devices.load("mtj"), Hardware(output_noise=noise), X[2000:])
    step = study_page(analogbnn.study(classifier(), X[:2000], Y[:2000], calibration=X[2000:], chip=chip)).next_step
    assert step.call == "study" and step.arguments.keys() <= {"chips", "budget"}


def test_write_verify_is_offered_only_if_the_chip_could_then_pass():
    result = studied(None, 200, hardware=Hardware(programming_error=0.2, output_noise=None), level="outputs")
    result = replace(result, sampling=result.sampling.replace(optimise=True))
    assert study_page(result).next_step.arguments == {"write_verify": True}
    half = result.analog.comparison.outputs.distance / 2
    mixed = replace(result.record(ERROR_BUDGET), causes={"programming error": half, "ADC": half})
    assert study_page(replace(result, records=result.records | {ERROR_BUDGET.name: mixed})).next_step.call == "solve"


def test_training_for_the_device_is_not_advised_for_a_given_posterior():
    bnn = analogbnn.to_bayesian(classifier(), 0.001)
    result = analogbnn.study(bnn, X[:100], Y[:100], calibration=X[2000:], optimise=False, samples=8)
    given = replace(result, provenance=replace(result.provenance, training={"posterior": "laplace"}))
    assert "train_for_device" in str(things_to_try(result)) and "train_for_device" not in str(things_to_try(given))


def test_a_command_prints_into_a_pipe_that_has_few_signs():
    code = (
        "from analogbnn.cli import app, terminal; app.app = lambda *_, **__: terminal.out.print('≥ 5 Ω'); app.main([])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printed.strip() == b"? 5 ?"


def test_the_next_study_does_not_replace_this_ones_report(run, tmp_path, capsys):
    run("deploy", "--ideal", "--epochs", 1, "--samples", 8, "--inputs", 10)
    *_, command, _ = capsys.readouterr().out.splitlines()
    words = command.split()
    assert words[:2] == ["analogbnn", "deploy"]
    assert Path(words[words.index("--out") + 1]).parent == tmp_path / "out"


def test_a_lifetimes_screen_does_not_miss_an_age_and_gives_solve_none():
    network, x = nn.Linear(8, 3), torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    result = analogbnn.study(network, x[:100], device="hermes-pcm", calibration=x[100:], ages=[3600, 86400], samples=8)
    page = study_page(result)
    assert not any("is given" in text or "not measured" in text for text in page.warnings)
    assert page.next_step.call == "solve" and page.next_step.arguments["age"] is None
    assert "age" not in page.next_step.code
