from dataclasses import replace

import pytest
import torch

import devices
from crossbar import Array, Hardware, calibration
from crossbar.mapping.problem import Reads
from devices.cards.sections import PowerLaw


def loud_array(exponent, outputs, **settings):
    """Its stds are larger than its means, as where a posterior has gone back to its prior."""
    torch.manual_seed(0)
    mean = torch.randn(outputs, 32)
    card = devices.load("mtj").replace(drift=PowerLaw(exponent=exponent))
    hardware = Hardware.ideal(drift_compensation=True, **settings)
    return Array(mean, torch.full_like(mean, 1.5), card, hardware, engine="gaussian"), mean


def test_a_noisy_tile_reads_probes_until_a_small_drift_is_compensated():
    array, mean = loud_array(0.002, 64, age=3e7)
    without = loud_array(0.002, 64, age=3e7)[0]
    without.load(without.program, replace(without.calibration, gains=torch.ones(1, 64)))
    left, whole = (1 - float((each.mean * mean).sum() / mean.square().sum()) for each in (array, without))
    assert whole > 0.02 and abs(left) < 0.01
    assert array.calibration.reads > 10 * 2 * 16_384 / 64


def test_tiles_that_have_not_drifted_gain_next_to_no_error_from_their_probes(monkeypatch):
    def mean_square():
        return float((loud_array(1e-9, 8000, columns=4, age=3e7)[0].calibration.gains - 1).square().mean())

    monkeypatch.setattr(calibration, "_CONVERSIONS_FOR_DRIFT", 1)
    monkeypatch.setattr(calibration, "_MOST_MORE_PROBES", 1)
    gradual = mean_square()
    monkeypatch.setattr(calibration, "_CERTAIN", 3.001)
    assert gradual < mean_square() / 5


def test_a_bayesian_array_reads_few_inputs_again_and_so_finds_an_offset_below_its_noise():
    array, _ = loud_array(1e-9, 16)
    x, offset = torch.randn(100, 32), 0.05 * 1.5 * 32**0.5  # a twentieth of an output's std
    in_amperes = offset / array.readout.gains[0]
    array.readout.connection = lambda tile, volts, currents: currents + in_amperes
    array.fit_columns(Reads.alike(x))
    found = array.calibration.offsets[0] * array.readout.gains[0] - array.calibration.shift
    assert float(found.mean()) == pytest.approx(offset, rel=0.2)
    assert array.calibration.reads == 100 * (calibration.most_reads(array.program) // 100)


def test_reading_few_inputs_again_does_not_fit_the_errors_that_are_the_same_each_time():
    torch.manual_seed(0)
    mean, x = torch.randn(64, 64), torch.randn(2016, 64)
    hardware = Hardware.ideal(programming_error=0.05)
    array = Array(mean, torch.full_like(mean, 0.01), devices.load("mtj"), hardware, engine="gaussian")
    before = (array(x[16:]) - x[16:] @ mean.T).square().mean()
    array.fit_columns(Reads.alike(x[:16]))
    assert (array(x[16:]) - x[16:] @ mean.T).square().mean() < 1.1 * before


def test_a_narrow_array_reads_no_more_probes_than_it_has_already():
    assert loud_array(0.002, 1, age=3e7)[0].calibration.reads == 2 * 16_384
