"""A chip is granted nothing that no circuit supplies, and it carries its design."""

import json
import os
import sys

import numpy as np
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.chip_layers import arrays_by_label
from crossbar import Array, Hardware, Transposed
from crossbar.programming.conductance_map import ConductanceMap

MTJ, PCM = devices.load("mtj"), devices.load("pcm")
YEAR = 365.25 * 86400
GENERATOR = torch.Generator().manual_seed(0)
X = (torch.randn(700, 6, generator=GENERATOR) @ torch.randn(6, 24, generator=GENERATOR)).tanh()
TYPICAL, NEW = X[:600], X[600:]
QUICK = {"calibration": TYPICAL, "samples": 4, "inputs": 60}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 4))


def test_a_loud_std_costs_the_means_their_range():
    mean, x = torch.rand(32, 64) * 2 - 1, torch.rand(64, 64)
    quiet, loud = (Array(mean, std, MTJ, Hardware(adc_bits=None, dac_bits=None), calibration=x) for std in (0.05, 1.0))
    ceiling = MTJ.noise_range.maximum / (MTJ.conductance.maximum - MTJ.conductance.minimum)
    assert loud.silicon.devices().noise_std.max() <= MTJ.noise_range.maximum * 1.0001
    growth = float(loud(torch.zeros(2000, 64)).std() / quiet(torch.zeros(2000, 64)).std())
    assert growth == pytest.approx(float(loud.std.mean()) / ceiling, rel=0.03) and loud.std.mean() > 0.8


def test_the_gain_that_makes_up_for_drift_magnifies_the_output_noise():
    weights, x = torch.randn(64, 256), torch.rand(64, 256) * 2 - 1
    new, old, lost = (
        Array(weights, 0, PCM, Hardware(adc_bits=None, age=age, drift_compensation=gain), calibration=x)
        for age, gain in ((None, True), (YEAR, True), (YEAR, False))
    )
    growth = old(torch.zeros(2000, 256)).std() / new(torch.zeros(2000, 256)).std()
    assert growth.item() == pytest.approx(float((new.mean * weights).sum() / (lost.mean * weights).sum()), rel=0.02)
    assert growth > 1.8


@pytest.mark.parametrize(("recalibrate", "low", "high"), [(False, 0.4, 0.6), (True, 0.97, 1.03)])
def test_an_old_chip_keeps_its_first_calibration(recalibrate, low, high):
    layer, hardware = nn.Linear(24, 32, bias=False), Hardware(age=YEAR, drift_compensation=False)
    chip = analogbnn.deploy(layer, PCM, hardware, TYPICAL, optimise=True, recalibrate=recalibrate)
    wanted = layer(NEW).detach()
    assert low < (chip(NEW) * wanted).sum() / wanted.square().sum() < high
    assert chip.map.arrays[0].calibration.age == (YEAR if recalibrate else 0)


def test_calibration_has_the_noise_of_its_reads_and_does_not_chase_it():
    def gain_errors(noise, true_error):
        hardware = Hardware(output_noise=noise, adc_bits=12, adc_gain_error=true_error, programming_error=1e-4)
        chip = analogbnn.deploy(nn.Linear(24, 200), MTJ, hardware, TYPICAL, recalibrate=True)
        array = chip.map.arrays[0]
        true = 1 if true_error is None else 1 + array.readout.adc_errors[1, 0]
        assert 256 <= array.calibration.reads <= len(TYPICAL)
        return float((array.calibration.gains * true - 1).std())

    assert gain_errors(0.01, 0.1) < gain_errors(0.3, 0.1) / 5 and gain_errors(0.3, 0.1) < 0.1 / 4
    assert gain_errors(0.3, None) < gain_errors(0.3, 0.1) / 3


def test_write_verify_sees_no_more_than_its_reads_show():
    def errors(noise):
        hardware = Hardware(programming_error=0.03, output_noise=noise, adc_bits=14, energy_allowance=1)
        chips = (
            analogbnn.deploy(network(), MTJ, hardware, TYPICAL, optimise=True, write_verify=v) for v in (False, True)
        )
        blind, verified = ((NEW @ (chip[0].map.arrays[0].mean - network()[0].weight).T).var(0).mean() for chip in chips)
        return verified / blind

    assert errors(0.001) < 0.6 and 0.8 < errors(5.0) < 1.2


@pytest.mark.parametrize("optimise", [False, True])
def test_one_program_serves_every_seed_and_age(optimise):
    bnn = analogbnn.to_bayesian(network(), 0.02)
    first, second = (
        arrays_by_label(analogbnn.deploy(bnn, PCM, Hardware(age=age), TYPICAL, seed, optimise=optimise))
        for seed, age in ((0, None), (1, YEAR))
    )
    for ours, theirs in zip(first.values(), second.values(), strict=True):
        states = ours.stored().state(), theirs.stored().state()
        assert all(torch.equal(values, states[1][name]) for name, values in states[0].items() if "program." in name)
        assert not torch.equal(ours.cells[0].mean, theirs.cells[0].mean)


OPTIONS = {
    "nearest": {"optimise": False},
    "recalibrated": {"optimise": False, "recalibrate": True},
    "optimised": {"optimise": True, "engine": "gaussian", "seed": 3},
    "verified": {"optimise": True, "write_verify": True, "layers": "0"},
    "distilled": pytest.param({"optimise": True, "distil": True, "task": "classification"}, marks=pytest.mark.slow),
}


@pytest.mark.filterwarnings("ignore:these layers stay digital")
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_the_study_of_a_deployed_and_stored_chip_is_the_direct_study(options, tmp_path):
    model, hardware = network(), Hardware(programming_error=0.018, output_noise=0.01, energy_allowance=1.5)
    y = model(NEW).argmax(1)
    direct = analogbnn.study(model, NEW, y, MTJ, hardware, chips=3, **QUICK, **options).summary
    analogbnn.save_chip(analogbnn.deploy(model, MTJ, hardware, TYPICAL, **options), tmp_path / "chip.h5")
    own = {name: options[name] for name in options.keys() & {"seed", "task"}}
    chip = analogbnn.load_chip(tmp_path / "chip.h5", network(1))
    given = analogbnn.study(model, NEW, y, chip=chip, chips=3, **QUICK, **own).summary
    # Some processors round the two calibrations differently, in their last bit.
    nearly = json.loads(json.dumps(direct), parse_float=lambda text: pytest.approx(float(text), rel=1e-4))
    for key in ("outputs", "analog", "steps", "cost", "chips", "causes"):
        assert given[key] == nearly[key], key


def test_a_chip_of_other_weights_is_refused():
    chip, other = analogbnn.deploy(network(), MTJ, calibration=TYPICAL), network()
    other[2].weight.data += 0.01 * torch.randn(4, 32)
    with pytest.raises(ValueError, match="'2' has other weights"):
        analogbnn.study(other, NEW, chip=chip)


def test_what_is_written_shows_in_both_directions():
    array = Array(torch.randn(3, 5), 0, MTJ, Hardware.ideal())
    back, maps = Transposed(array), array.silicon.devices()
    before = back(torch.eye(3))
    array.silicon.write(ConductanceMap(maps.conductance[:, ::-1].copy(), maps.noise_std))
    torch.testing.assert_close((back(torch.eye(3)), array(torch.eye(5))), (-before, -before.T))
    assert np.shares_memory(array.cells[0].mean.numpy(), back.cells[0].mean.numpy())


@pytest.mark.skipif(sys.platform != "linux", reason="it counts open files in /proc")
def test_an_array_keeps_no_file_open():
    model = nn.Sequential(*(nn.Linear(300, 300) for _ in range(6)))
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    chip = analogbnn.deploy(model, PCM, calibration=torch.randn(8, 300), engine="gaussian")
    assert len(os.listdir("/proc/self/fd")) - before < len(chip) / 2  # noqa: PTH208
