"""The fused read against the plain one."""

import copy
import itertools
from dataclasses import replace
from functools import partial

import pytest
import torch

import devices
from crossbar import Array, Hardware
from crossbar.mapping import commissioning
from crossbar.mapping.draft import mapped
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps.spares import RowCopies
from crossbar.programming.spec import specify
from crossbar.usage import usage

pytestmark = pytest.mark.filterwarnings("ignore:.*clip")


def both(device="mtj", engine="exact", dtype=torch.float32, **settings):
    """Calibrated on few inputs, so that the converters clip."""
    torch.manual_seed(0)
    mean, x = torch.randn(37, 300, dtype=dtype), torch.randn(200, 300, dtype=dtype)
    few = x[:5].abs() if settings.get("unsigned_inputs") else x[:5]
    fused = Array(mean, mean.abs() / 10, devices.load(device), Hardware(**settings), engine=engine, calibration=few)
    plain = copy.deepcopy(fused)
    assert fused.readout.fuses
    plain.readout.fuses = False
    return fused, plain, x


def assert_same(fused, plain, x):
    """Torch may fuse a multiplication with an addition, which moves a rare value to the next code."""
    assert (~torch.isclose(fused(x), plain(x), rtol=1e-5, atol=1e-4)).float().mean() < 1e-3
    for name in ("dac", "adc"):
        ours, theirs = (getattr(each.program, name) for each in (fused, plain))
        assert ours.conversions == theirs.conversions and abs(ours.clipped - theirs.clipped) <= 1
    assert fused.readout.reads == plain.readout.reads


@pytest.mark.parametrize(
    ("scaling", "unsigned"), [*itertools.product(("fixed", "per-read", "per-tile"), (False, True))]
)
def test_with_each_kind_of_input(scaling, unsigned):
    fused, plain, x = both(input_scaling=scaling, unsigned_inputs=unsigned)
    assert_same(fused, plain, x)
    assert fused.program.adc.clipped + fused.program.dac.clipped


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "pcm", "engine": "gaussian"},
        {"dtype": torch.float64, "input_scaling": "per-tile"},
        {"dac_bits": None},
        {"adc_bits": None},
        {"output_noise": None},
        {"slices": 2, "row_copies": 2, "input_scaling": "per-tile"},
        {"device": "pcm", "engine": "gaussian", "slices": 3, "levels": 4},
    ],
    ids=str,
)
def test_with_other_cells_types_and_circuits(settings):
    assert_same(*both(**settings))


@pytest.mark.parametrize("scaling", ["fixed", "per-read", "per-tile"])
@pytest.mark.parametrize(("device", "engine"), [("mtj", "exact"), ("mtj", "auto"), ("pcm", "gaussian")])
def test_spare_rows_that_it_sums_give_what_each_row_gives(device, engine, scaling):
    fused, plain, x = both(device, engine, input_scaling=scaling, row_copies=3)
    assert fused.program.size[0] == 900
    assert_same(fused, plain, x)


@pytest.mark.parametrize("slices", [None, 2])
def test_it_sees_buffers_that_change_and_a_copy_has_its_own(slices):
    fused, plain, x = both(slices=slices)
    assert_same(fused, plain, x)
    gains, offsets = torch.rand(2, 2, 37)
    for each in (fused, plain):
        each.calibrate(3 * x)
        each.load(each.program, replace(each.calibration, gains=gains, offsets=offsets * 1e-6))
    assert_same(fused, plain, x)
    assert_same(copy.deepcopy(fused), copy.deepcopy(plain), x)
    assert fused.readout.reads == 2 * len(x)


@pytest.mark.parametrize("settings", [{"output_saturation": 20}, {"adc_offset": 1}, {"bit_serial": True}], ids=str)
def test_what_it_does_not_have_takes_the_plain_read(settings):
    assert not Array(torch.ones(2, 2), torch.ones(2, 2), devices.load("mtj"), Hardware(**settings)).readout.fuses


@pytest.mark.parametrize(("device", "std"), [("pcm", 0.1), ("mtj", 0.0)])
@pytest.mark.parametrize("steps", [[], [RowCopies(700)]])
def test_a_large_array_reads_without_its_cells_and_makes_the_same_ones_when_asked(device, std, steps, monkeypatch):
    torch.manual_seed(0)
    mean, x = torch.randn(300, 37), torch.randn(200, 300)
    problem = MappingProblem.of(mean, std * mean.abs(), specify(devices.load(device), Hardware(age=1e4)), x)
    made = partial(commissioning.commissioned, mapped(problem, steps), steps, problem.fit, problem.spec, 0, "auto")
    whole = made()
    monkeypatch.setattr(commissioning, "_MANY_CELLS", 1)
    freed = made()
    assert torch.equal(freed(x), whole(x)) and usage(freed) == usage(whole)
    assert freed.state_dict().keys() == whole.state_dict().keys()
    assert sum(map(torch.numel, freed.silicon.buffers())) == 1
    assert torch.equal(copy.deepcopy(freed)(x), copy.deepcopy(whole)(x))
    assert torch.equal(freed.double().mean, whole.double().mean) and torch.equal(freed.std, whole.std)


def test_drift_compensation_restores_the_outputs_of_an_array_with_many_spare_rows():
    torch.manual_seed(0)
    mean, x = torch.randn(16, 32), torch.randn(2000, 32).relu()
    new, old = (
        Array(mean, 0, devices.load("pcm"), Hardware(row_copies=32, age=age), engine="gaussian", calibration=x)(x)
        for age in (None, 3e7)
    )
    assert float((new * old).sum() / new.square().sum()) == pytest.approx(1, abs=0.025)
