import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import devices
from crossbar import Array, Hardware
from crossbar.converters import to_codes
from crossbar.tile import split_evenly
from crossbar.usage import usage

GAUSSIAN, MTJ, IDEAL = devices.load("gaussian"), devices.load("mtj"), Hardware.ideal()


def randn(*size, seed=0):
    return torch.randn(*size, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("engine", ["exact", "gaussian"])
@pytest.mark.parametrize("name", ["mtj", "lognormal:0.4", "two-level:0.1", "uniform"])
def test_output_cumulants_match_the_closed_form(name, engine):
    device, mean, std, x = devices.load(name), randn(3, 5), randn(3, 5, seed=1).abs(), randn(5, seed=2)
    y = Array(mean, std, device, Hardware.ideal(rows=2, columns=2), engine=engine)(x.expand(400_000, 5))
    groups, a = y.double().numpy().reshape(100, -1, 3), (std * x).numpy()
    variance = (a**2).sum(1)
    skew = device.shape.skew * (a**3).sum(1) / variance**1.5
    kurtosis = device.shape.excess_kurtosis * (a**4).sum(1) / variance**2

    def matches(*expected):
        found = [groups.mean(1), groups.var(1, ddof=1), stats.skew(groups, 1), stats.kurtosis(groups, 1, bias=False)]
        return all((abs(f.mean(0) - e) < 4.5 * stats.sem(f)).all() for f, e in zip(found, expected, strict=True))

    assert matches((mean @ x).numpy(), variance, skew, kurtosis) == (engine == "exact")
    assert matches((mean @ x).numpy(), variance, 0, 0) == (engine == "gaussian")


@pytest.mark.parametrize("engine", ["exact", "gaussian"])
def test_tiles_and_seeds_are_uncorrelated(engine):
    def reads(row, seed):
        array = Array(torch.zeros(4, 4), torch.ones(4, 4), MTJ, Hardware.ideal(rows=2, columns=2), seed, engine=engine)
        return array(torch.eye(4)[row].expand(50_000, 4))

    series = torch.cat([reads(row, seed) for row in (0, 2) for seed in (0, 1, 2**32)], dim=1)
    assert (torch.corrcoef(series.T) - torch.eye(24)).abs().max() < 4.5 / np.sqrt(50_000)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 50), st.integers(1, 50))
def test_any_tiling_without_noise_is_the_product(outputs, inputs, rows, columns):
    mean, x = randn(outputs, inputs).double(), randn(7, inputs, seed=1).double()
    array = Array(mean, 0 * mean, MTJ, Hardware.ideal(rows=rows, columns=columns))
    torch.testing.assert_close(array(x), x @ mean.T, rtol=0, atol=1e-12)
    assert usage(array).tiles == -(-inputs // rows) * -(-outputs // columns)


def test_tiles_split_evenly():
    assert [part.stop - part.start for part in split_evenly(10, 4)] == [4, 3, 3]


@given(st.integers(0, 60))
def test_a_batch_equals_its_chunks_read_in_order(cut):
    x = randn(60, 300)
    whole, parts = (Array(randn(20, 300, seed=1), 0.1, MTJ, calibration=x) for _ in range(2))
    assert torch.equal(whole(x), torch.cat([parts(x[:cut]), parts(x[cut:])]))


def test_each_call_reads_afresh_and_only_reads_advance_the_counter():
    x, before = randn(5, 8), torch.get_rng_state()
    plain, calibrated = (Array(randn(3, 8), 0.1, MTJ, IDEAL, calibration=each) for each in (None, x))
    first = plain(x)
    torch.testing.assert_close(first, calibrated(x))
    assert not torch.equal(first, plain(x))
    assert torch.equal(before, torch.get_rng_state())


def test_memory_does_not_grow_as_reads_times_cells():
    array, x = Array(randn(256, 256), 0.1, MTJ, IDEAL), randn(4096, 256)
    with torch.profiler.profile(profile_memory=True) as profile:
        array(x)
    assert max(event.self_cpu_memory_usage for event in profile.events()) <= x.nbytes


def test_means_take_the_pairs_levels():
    mean = torch.linspace(-3, 3, 1001)[None]
    held = Array(mean, 0, MTJ, Hardware.ideal(device_limits=True))(torch.eye(1001))[:, 0]
    torch.testing.assert_close(held.unique(), torch.arange(-15, 16) / 5)
    assert (held - mean).abs().max() <= 0.1 + 1e-6


@pytest.mark.parametrize("spacing", ["geometric", "linear"])
def test_stds_take_the_noise_levels_and_clips_are_counted(spacing):
    device = MTJ.replace(noise_range=MTJ.noise_range.replace(spacing=spacing))
    std = torch.cat([torch.tensor([0, 1e-4, 0.04]), torch.logspace(np.log10(0.05), np.log10(2), 200)])[:, None]
    array = Array(0 * std, std, device, Hardware.ideal(device_limits=True))
    held = array.std.flatten()
    levels = (np.geomspace if spacing == "geometric" else np.linspace)(0.05, 2, 16)
    assert held.unique().numpy() == pytest.approx([0, *levels], rel=1e-5)
    assert usage(array).stds_below_floor == 2
    torch.testing.assert_close(array(torch.ones(100_000, 1)).std(0), held, rtol=0.015, atol=0)


def test_converter_rounds_half_to_even_and_clips():
    values, clipped = to_codes(torch.tensor([0.5, 1.5, 2.5, -0.6, 3.4, 9.0, -9.0]), torch.tensor(3.0), bits=3)
    assert (values.tolist(), clipped) == ([0, 2, 2, -1, 3, 3, -3], 2)


def test_each_tile_has_its_own_calibrated_adc():
    mean, x = randn(6, 8).double() * torch.logspace(0, 2, 6)[:, None], 5 * randn(50, 8, seed=1).double()
    array = Array(
        mean, 0, GAUSSIAN, Hardware(rows=4, columns=3, dac_bits=5, adc_bits=4, output_noise=None), calibration=x
    )
    test, expected = 9 * randn(30, 8, seed=2).double(), torch.zeros(30, 6).double()

    def rounded(values, bound, top):
        return (values / bound * top).round().clamp(-top, top) * bound / top

    for rows in (slice(0, 4), slice(4, 8)):
        for columns in (slice(0, 3), slice(3, 6)):
            tile = mean[columns, rows].T
            driven = rounded(test[:, rows], x.abs().max(), 15)
            expected[:, columns] += rounded(
                driven @ tile, (rounded(x[:, rows], x.abs().max(), 15) @ tile).abs().max(), 7
            )
    torch.testing.assert_close(array(test), expected)
    assert usage(array).dac_clipped == int((test.abs() > x.abs().max() * 15.5 / 15).sum()) / test.numel() > 0


def test_an_uncalibrated_array_takes_inputs_up_to_one_and_warns_beyond():
    mean = randn(4, 16)
    array = Array(mean, 0, GAUSSIAN, Hardware(output_noise=None))
    torch.testing.assert_close(array(mean.sign()), mean.sign() @ mean.T, rtol=0, atol=mean.abs().sum(1).max() / 250)
    with pytest.warns(UserWarning, match="uncalibrated"):
        array(torch.full((1, 16), 2.0))


def test_inputs_far_beyond_the_calibration_warn():
    with pytest.warns(UserWarning, match="not typical"):
        Array(randn(4, 16), 0, GAUSSIAN, calibration=0.1 * randn(9, 16))(randn(20, 16))


def test_a_stored_array_goes_on_where_it_stopped():
    x, stored = randn(9, 8), io.BytesIO()
    array = Array(randn(3, 8), 0.1, MTJ, calibration=x)
    array(x)
    torch.save(array.state_dict(), stored)
    other = Array(torch.zeros(3, 8), 1.0, GAUSSIAN, seed=5)
    other.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    assert torch.equal(array(x), other(x)) and other.spec.device == MTJ
    with pytest.raises(RuntimeError, match="size mismatch"):
        Array(torch.zeros(4, 8), 1.0, MTJ).load_state_dict(array.state_dict())


@pytest.mark.parametrize("engine", ["exact", "gaussian"])
def test_an_all_zero_layer_zero_inputs_and_an_empty_batch(engine):
    array = Array(torch.zeros(3, 4), torch.zeros(3, 4), MTJ, engine=engine, calibration=torch.zeros(2, 4))
    assert torch.equal(array(randn(5, 4)), torch.zeros(5, 3))
    assert array(torch.zeros(0, 4)).shape == (0, 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Array(torch.ones(2, 3), -torch.ones(2, 3), MTJ), "negative"),
        (lambda: Array(torch.ones(2, 3), torch.nan, MTJ), "std holds NaN"),
        (lambda: Array(torch.ones(2, 3), torch.ones(3, 2), MTJ), "must match"),
        (lambda: Array(torch.ones(3), 1, MTJ), "outputs, inputs"),
        (lambda: Array(torch.ones(2, 3), 1, "mtj"), "devices.load"),
        (lambda: Array(torch.ones(2, 3), 1, MTJ, engine="exakt"), "'exact'"),
        (lambda: Array(torch.ones(2, 3), 1, MTJ, seed=0.5), "seed"),
        (lambda: Array(torch.ones(2, 3), 1, MTJ)(torch.ones(4, 2)), r"\(reads, 3\)"),
        (lambda: Array(torch.ones(2, 3), 1, MTJ)(torch.full((1, 3), torch.nan)), "NaN"),
        (lambda: Hardware(adc_bit=4), "did you mean 'adc_bits'"),
        (lambda: Hardware.ideal(adc_bits=0), "adc_bits"),
    ],
)
def test_a_wrong_argument_names_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_hardware_file_version_1(samples):
    assert Hardware.from_file(samples / "hardware-v1.toml") == Hardware(rows=128, dac_bits=None, adc_bits=6)


def test_a_hardware_file_may_be_typed_in_any_case(tmp_path):
    (tmp_path / "chip.toml").write_text('ADC-Bits = "Off"\nMapping = "Offset"\ndrift_compensation = "off"', "utf-8-sig")
    assert Hardware.from_file(tmp_path / "chip.toml") == Hardware(
        adc_bits=None, mapping="offset", drift_compensation=False
    )
