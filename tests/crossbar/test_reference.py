"""Every engine and the fused read against the reference read, on drawn combinations of settings, cells and layouts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import devices
from crossbar import Array, Hardware, Transposed
from crossbar.cell_kinds.tunable import TunableCell
from crossbar.mapping.commissioning import commissioned, mapped_table
from crossbar.mapping.draft import mapped
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps import Recipe
from crossbar.mapping.steps.gains import ColumnGains
from crossbar.mapping.steps.inputs import Balance, Centre, Rotate
from crossbar.mapping.steps.means import Compensation
from crossbar.mapping.steps.spares import ColumnCopies, ExtraReads, RowCopies
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.programming.conductance_map import ConductanceMap
from crossbar.programming.spec import specify
from crossbar.programming.writing import at_the_edges
from crossbar.reference import AnalogTiles, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

READS, YEAR = 3000, 3.2e7
PCM = devices.load("pcm")
CURVE = {"coefficients": (0.5, 6.0), "largest_voltage": 0.2}
CARDS = {
    "mtj": devices.load("mtj"),
    "pcm": PCM,
    "rram": devices.load("rram"),
    "curved, with slow noise cells": PCM.replace(kind="tunable", nonlinearity=CURVE),
}
SETTINGS = {
    **{"mapping": "offset", "slices": 2, "column_scaling": True, "bit_serial": True, "noise_pulse": "bit-serial"},
    **{"programming_error": 0.02, "noise_spread": 0.3, "stuck_high": 0.05, "age": YEAR, "drift_compensation": False},
    **{"row_resistance": 200.0, "input_scaling": "per-tile", "unsigned_inputs": True, "output_noise": None},
    **{"output_saturation": 3.0, "output_gains": (0.9, 1.2), "output_offsets": (0.3,), "adc_bits": None},
    **{"adc_offset": 2.0, "adc_gain_error": 0.1, "adc_nonlinearity": 2.0, "range_headroom": 0.7, "copies": 2},
}
STEPS = Centre(), Balance(), Rotate(), ColumnGains(), Compensation(), ColumnCopies(2), ExtraReads(2), RowCopies(10)


def made(card, chosen, steps, layout, engine):
    """An array, and inputs for it."""
    generator = torch.Generator().manual_seed(len(chosen))
    mean, std, x = (torch.randn(size, generator=generator, dtype=torch.float64) for size in ((7, 3), (7, 3), (40, 7)))
    hardware = Hardware(rows=4, columns=2, levels=8, dac_bits=5, adc_bits=6).replace(**chosen)
    x = x.abs() if hardware.unsigned_inputs is True else x
    if layout == "transposed":
        array = Array(mean.T, 0.3 * std.T.abs(), CARDS[card], hardware.replace(copies=None), engine=engine)
        return Transposed(array, calibration=x[:, :3]), x[:2, :3]
    problem = MappingProblem.of(mean, 0.3 * std.abs(), specify(CARDS[card], hardware), x)
    if layout == "look-up":
        steps = [step for step in steps if isinstance(step, ColumnGains | ColumnCopies | ExtraReads)]
        program, x = mapped_table(replace(problem, looks_up=True), Recipe(steps)), torch.tensor([[1], [6]])
    else:
        program, x = mapped(problem, Recipe(steps)), x[:2]
    return commissioned(program, steps, problem.fit, problem.spec, 0, engine), x


def by_the_reference(array, x):
    program, maps = array.program, array.silicon.devices(array.silicon.present)
    if isinstance(array, Transposed):  # by reciprocity, which test_wires.py checks
        effective, passed = at_the_edges(maps, array.spec)
        on_noise = passed if array.spec.device_std else passed[0].mean(0)
        seen = effective, maps.noise_std * on_noise, None if maps.cell_offset is None else maps.cell_offset * on_noise
        maps = ConductanceMap(*(None if each is None else each.mT for each in seen))
        program = replace(program, spec=program.spec.with_circuit(row_resistance=None))
    tiles = AnalogTiles.of(program, maps, adc_errors=array.readout.adc_errors, draw=torch.randn)
    x = torch.eye(program.inputs, dtype=torch.float64)[x[:, 0]] if program.looks_up else x
    return run(program, array.calibration, x, tiles)


def mismatch(array, x):
    """Of the outputs' means and variances, in standard errors."""
    torch.manual_seed(0)
    repeated = x.repeat(READS, 1)
    ours, theirs = (y.view(READS, -1) for y in (array(repeated), by_the_reference(array, repeated)))
    worst = 0.0
    for first, second in ((ours, theirs), ((ours - ours.mean(0)) ** 2, (theirs - theirs.mean(0)) ** 2)):
        error = ((first.var(0) + second.var(0)) / READS).sqrt() + 2e-3 * first.abs().mean() + 1e-12
        worst = max(worst, float(((first.mean(0) - second.mean(0)).abs() / error).max()))
    return worst


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(CARDS)),
    st.sets(st.sampled_from(sorted(SETTINGS))),
    st.sets(st.sampled_from(STEPS)),
    st.sampled_from(["plain", "plain", "transposed", "look-up"]),
    st.sampled_from(["exact", "gaussian", "auto"]),
)
def test_an_array_reads_as_the_reference_does(card, names, steps, layout, engine):
    """The reference draws Gaussians, so behind a coarse converter the engines' shape could show. They take the same."""
    chosen = {name: SETTINGS[name] for name in names}
    gaussian = CARDS[card].replace(read_noise=CARDS[card].read_noise.replace(shape="gaussian"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(CARDS, card, gaussian)
        assert mismatch(*made(card, chosen, Recipe(steps), layout, engine)) < 5


@pytest.mark.parametrize("fuses", [True, False])
def test_it_fails_where_the_noise_cells_have_a_gain_of_their_own(fuses, monkeypatch):
    case = "mtj", {}, (), "plain", "exact"
    array, x = made(*case)
    assert array.readout.fuses
    array.readout.fuses = fuses
    assert mismatch(array, x) < 5
    banks = TunableCell.banks
    monkeypatch.setattr(
        TunableCell, "banks", lambda cell, maps, *rest: banks(cell, replace(maps, noise_std=2 * maps.noise_std), *rest)
    )
    array, x = made(*case)
    array.readout.fuses = fuses
    assert mismatch(array, x) > 8


def test_it_fails_where_drift_is_compensated_before_the_output_noise(monkeypatch):
    array, x = made("pcm", {"age": YEAR}, (), "plain", "exact")
    array.readout.fuses = False
    assert array.calibration.gains.min() > 1.5 and mismatch(array, x) < 5
    gain, noise = float(array.calibration.gains.mean()), OutputNoise._std
    monkeypatch.setattr(OutputNoise, "_std", lambda kind, tile: noise(kind, tile) / gain)
    assert mismatch(array, x) > 8


def test_error_free_tiles_give_the_product_within_their_converters():
    array, x = made("mtj", {"levels": 4096, "dac_bits": 12, "adc_bits": 12}, Recipe(STEPS), "plain", "exact")
    wanted = x @ torch.randn(7, 3, generator=torch.Generator().manual_seed(3), dtype=torch.float64)
    found = run(array.program, array.calibration, x, AnalogTiles.error_free(array.program))
    np.testing.assert_allclose(found, wanted, atol=0.05)
