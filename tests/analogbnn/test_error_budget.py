"""The error budget, tested by planting faults; and a chip of few tiles."""

import warnings

import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.design import Design
from analogbnn.deployment.mapper import Mapper
from analogbnn.nn.conversion.selection import placement
from analogbnn.nn.examples import Examples
from crossbar import Hardware
from crossbar.nonidealities import NON_IDEALITIES, Setup

ECRAM, PCM = devices.load("ecram"), devices.load("pcm")
QUICK = {"engine": "gaussian", "samples": 32, "inputs": 60}
SCATTERED = PCM.drift.replace(exponent_std=PCM.drift.exponent_std.times(4))
FAULTS = {
    "noise shape": (ECRAM.replace(read_noise={"shape": "two-level:0.002"}), {"energy_allowance": 1}),
    "mean levels": (ECRAM, {"levels": 2}),
    "noise range and levels": (ECRAM, {"noise_ratio": 1.0}),
    "programming error": (ECRAM, {"programming_error": 0.1}),
    "stuck devices": (ECRAM, {"stuck_high": 0.02, "stuck_low": 0.02}),
    "reachable stds": (PCM.replace(programming=None, spectrum=None), {"output_noise": None}),
    "noise spread": (ECRAM, {"noise_spread": 2.0}),
    "drift": (ECRAM.replace(drift=SCATTERED), {"age": 1e8}),
    "slow noise": (ECRAM.replace(spectrum={"white": 1, "lorentzians": [{"time": 1e4, "variance": 4}]}), {}),
    "wire resistance": (ECRAM, {"row_resistance": 1000.0, "column_resistance": 1000.0}),
    "DAC": (ECRAM, {"dac_bits": 2}),
    "I-V non-linearity": (ECRAM.replace(nonlinearity={"coefficients": (3.0, 60.0), "largest_voltage": 0.2}), {}),
    "output saturation": (ECRAM, {"output_saturation": 0.05}),
    "output gain and offset": (ECRAM, {"output_gains": (0.5, 2.0, 0.8), "output_offsets": (2.0, -2.0)}),
    "output noise": (ECRAM, {"output_noise": 3.0}),
    "ADC gain error": (ECRAM, {"adc_gain_error": 0.3}),
    "ADC non-linearity": (ECRAM, {"adc_nonlinearity": 30.0}),
    "ADC offset": (ECRAM, {"adc_offset": 80.0}),
    "ADC": (ECRAM, {"adc_bits": 2}),
}
OF_THE_WEIGHTS_NOISE = "noise shape", "noise range and levels", "reachable stds", "noise spread", "slow noise"


def subject(name):
    torch.manual_seed(0)
    if name == "convolution":
        model = nn.Sequential(nn.Conv1d(4, 12, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, 2))
        return model, torch.randn(400, 4, 6)
    model, x = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 3)), torch.randn(400, 12)
    if name == "deterministic":
        return model, x
    network = analogbnn.to_bayesian(model, std=0.01)
    for layer in network[::2]:
        layer.map.posterior.log_std.data += 1.3 * torch.randn_like(layer.map.posterior.log_std)
    return network, x


def studied(name, device, settings, **more):
    network, x = subject(name)
    with warnings.catch_warnings(action="ignore"):
        return analogbnn.study(network, x[:100], None, device, Hardware(**settings), x[100:], **QUICK | more)


def planted(name, fault, optimise):
    """The fault's circuit is otherwise quiet."""
    device, settings = FAULTS[fault]
    engine = "exact" if fault == "noise shape" else "gaussian"
    return studied(
        name, device, {"output_noise": 0.001, "levels": 256} | settings, optimise=optimise, engine=engine
    ).summary


def test_every_non_ideality_that_moves_a_distance_is_planted():
    assert [*FAULTS] == [kind.name for kind in NON_IDEALITIES if kind.name != "correlated reads"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_first_and_the_parts_add_up(fault):
    summary = planted("bayesian", fault, optimise=False)
    assert next(iter(summary["causes"])) == fault and summary["outputs"]["verdict"] == "different"
    assert 0.5 < sum(summary["causes"].values()) / summary["outputs"]["distance"] < 2


@pytest.mark.slow
def test_nineteen_planted_faults_in_twenty_are_named_first():
    """Of those that leave the chip different. The optimised mapping turns a Bayesian layer's faults into others, as it
    trades the means' range against the stds, so there the planted one need not lead."""
    cases = [
        (name, fault, optimise)
        for name in ("bayesian", "deterministic", "convolution")
        for fault in FAULTS
        for optimise in (False, True)
        if (not optimise if name == "bayesian" else fault not in OF_THE_WEIGHTS_NOISE)
    ]
    found = {case: planted(*case) for case in cases}
    cases = [case for case in cases if found[case]["outputs"]["verdict"] == "different"]
    missed = [case for case in cases if next(iter(found[case]["causes"])) != case[1]]
    print(f"{len(cases) - len(missed)} of {len(cases)} were named first. Missed: {missed}")
    assert len(cases) > 40 and len(missed) <= len(cases) / 20


@pytest.mark.parametrize("name", ["deterministic", "convolution"])
@pytest.mark.parametrize("settings", [{}, {"programming_error": 0.03, "adc_bits": 5}])
@pytest.mark.parametrize("optimise", [False, True])
def test_the_sensitivity_predicts_the_simulated_distance(name, settings, optimise):
    """The model has a column's copies round alike, where their programming errors dither them: it errs high."""
    chips = [studied(name, ECRAM, settings, optimise=optimise, seed=seed) for seed in range(3)]
    measured = sum(each.analog.comparison.outputs.distance for each in chips)
    assert 0.5 < sum(each.record(ERROR_BUDGET).predicted for each in chips) / measured < 2.5


@pytest.mark.in_full
def test_the_report_names_the_layer_and_what_to_try_does_as_predicted(tmp_path):
    settings = {"output_noise": None, "layers": {"2": {"adc_bits": 4}}, "adc_bits": 6, "input_scaling": "per-read"}
    result = studied("deterministic", ECRAM, settings, inputs=100, optimise=False)
    suggestion = result.record(ERROR_BUDGET).suggestion
    page = analogbnn.write_report(result, tmp_path).read_text()
    assert "Main cause: ADC quantisation" in page and "most of it in 2" in page and "adc_bits = 8" in page
    after = studied("deterministic", ECRAM, settings | {"layers": {}} | suggestion.settings, optimise=False).analog
    assert 0.3 < after.comparison.outputs.distance / suggestion.distance < 3
    assert after.cost.energy / result.analog.cost.energy == pytest.approx(suggestion.energy_factor, rel=0.2)


def test_what_no_cause_explains_is_shown_as_such(monkeypatch, tmp_path):
    honest = Design.losses_by_cause

    def blind(design, setup):
        return {label: own | {"stuck devices": 0.0} for label, own in honest(design, setup).items()}

    monkeypatch.setattr(Design, "losses_by_cause", blind)
    result = studied("deterministic", ECRAM, {"stuck_high": 0.05, "output_noise": None}, optimise=False)
    assert result.record(ERROR_BUDGET).unexplained > 0.8 * result.analog.comparison.outputs.distance
    assert "explains little" in analogbnn.write_report(result, tmp_path).read_text()


def test_a_chip_of_few_tiles_takes_the_layers_that_gain_most_and_the_cost_counts_the_rest():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 64), nn.Linear(64, 2)), torch.randn(300, 8)
    few, many = (
        analogbnn.study(model, x[:60], None, ECRAM, Hardware(rows=64, columns=64, tiles=tiles), x[60:], **QUICK)
        for tiles in (1, 4)
    )
    assert [label for label, place in few.placement.items() if place == "analog"] == ["1"]
    for chip in few.chips.values():
        assert [*chip.layers] == ["1"] and chip.cost.digital_layer_macs == 8 * 64 + 64 * 2
    assert few.analog.cost.tiles == 1 and few.analog.cost.digital_layer_energy > 0
    assert {*many.placement.values()} == {"analog"} and 3 <= many.analog.cost.tiles <= 4


@pytest.mark.filterwarnings("ignore:these layers stay digital")
@pytest.mark.parametrize("optimise", [False, True])
def test_of_two_layers_of_one_size_the_less_sensitive_takes_the_tile(optimise, tmp_path):
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.quiet = nn.Linear(32, 32), nn.Linear(32, 32)

        def forward(self, x):
            return self.loud(x) + 0.01 * self.quiet(x)

    torch.manual_seed(0)
    model, x = Two(), torch.randn(200, 32)
    chip = analogbnn.deploy(model, PCM, Hardware(tiles=1), x, optimise=optimise)
    assert placement(chip) == {"quiet": "analog", "loud": "digital, deterministic"}
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", model)(x), chip(x))
    with pytest.raises(ValueError, match="no layer fits on the chip's 1 tiles; the smallest takes 4"):
        analogbnn.deploy(model, PCM, Hardware(tiles=1, rows=16, columns=16), x, optimise=optimise)
    with pytest.raises(ValueError, match="pass `calibration`"):
        analogbnn.deploy(model, PCM, Hardware.ideal(tiles=1))


def test_a_sample_of_a_deep_networks_layers_stands_for_all_on_other_hardware():
    torch.manual_seed(0)
    network = nn.Sequential(*(nn.Linear(16, 16) for _ in range(30)))
    for layer in network:
        nn.init.orthogonal_(layer.weight)
    network[7].bias.data += 3  # so that the layers after it lose far more than those before
    mtj, options = devices.load("mtj"), MappingOptions(optimise=False)
    whole = Mapper(network, None, Examples(torch.randn(100, 16))).design(mtj, Hardware(), options)
    few = whole.sampled()
    assert len(few.candidates) <= 10
    for hardware in (Hardware(), Hardware(output_noise=None, programming_error=0.05)):
        estimate, total = (sum(design.losses(Setup(mtj, hardware)).values()) for design in (few, whole))
        assert estimate == pytest.approx(total, rel=0.15)
