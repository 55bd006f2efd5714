import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from scipy import stats

from crossbar.engines import draws as unit_cells
from crossbar.engines.inverse_cdf import inverse_cdf_table
from crossbar.engines.kernel import noisy_product, unit_draws
from crossbar.engines.layout import HAS_QUARTICS, IS_SYMMETRIC
from devices import Shape

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(z):
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


def plain_draws(shape, key, first_read, reads, rows, columns):
    """The kernel's draws in numpy, through the shape's own ppf in place of the table."""
    read, row, column = np.ix_(*(np.arange(n, dtype=np.uint64) for n in (reads, rows, columns)))
    word = mix(mix(np.uint64(key) ^ mix((read + np.uint64(first_read)) * GOLDEN)) + (row + 1) * GOLDEN)
    bits = ((word | 1) * (mix((column + 1) * GOLDEN) >> 32) + (word >> 32)).astype(np.uint32)
    bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
    return shape.ppf(((bits ^ bits >> 16) + 0.5) / 2**32)


def draws(text, reads, columns, key=1):
    ones, table = torch.ones(1, columns), inverse_cdf_table(Shape.parse(text))
    return noisy_product(torch.ones(reads, 1), 0 * ones, ones, table, key, 0).numpy()


def test_the_mixer_is_splitmix64():
    assert mix(np.array([1234567], np.uint64) + GOLDEN)[0] == 6457827717110365317


@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 40), st.integers(0, 2**63), st.integers(0, 2**40))
@example(reads=131, rows=300, columns=35, key=1, first_read=5)  # several blocks of each
@example(reads=35, rows=9, columns=130, key=2, first_read=0)  # a wide array
def test_kernel_equals_plain_numpy(reads, rows, columns, key, first_read):
    rng, shape = np.random.default_rng(key), Shape.parse("lognormal:0.5")
    x, mean, std = rng.normal(size=(reads, rows)).clip(0), rng.normal(size=(rows, columns)), rng.random((rows, columns))
    drawn = plain_draws(shape, key, first_read, reads, rows, columns)
    expected = np.einsum("ri,rij->rj", x, mean + std * drawn)
    # Each draw is right to the table's stated resolution; float32 adds the rest.
    allowed = 1e-4 * np.einsum("ri,rij->rj", x, std * np.abs(drawn).clip(1)) + 1e-5
    for dtype in (torch.float32, torch.float64):
        tensors = (torch.tensor(values, dtype=dtype) for values in (x, mean, std))
        got = noisy_product(*tensors, inverse_cdf_table(shape), key, first_read)
        np.testing.assert_array_less(np.abs(got.numpy() - expected), allowed)


@pytest.mark.parametrize("text", ["student-t:3", "student-t:4", "lognormal:1", "gaussian", "cusp:0.2,0.9", "bimodal:4"])
def test_tail_probabilities_down_to_1e_5(text):
    shape, values = Shape.parse(text), draws(text, 320_000, 64).ravel()
    for p in (1e-2, 1e-3, 1e-4, 1e-5):
        for count in (np.count_nonzero(values < shape.ppf(p)), np.count_nonzero(values > shape.isf(p))):
            assert abs(count - p * values.size) < 4.5 * np.sqrt(p * values.size)


def test_the_tail_check_rejects_an_evenly_spaced_table():
    shape = Shape.parse("student-t:4")
    assert shape.ppf((np.arange(4096) + 0.5) / 4096).max() < shape.isf(1e-5) / 1.5


@pytest.mark.parametrize("text", ["student-t:3", "lognormal:1", "cusp:0.2,0.9"])
def test_table_is_right_out_to_the_rarest_draw(text):
    shape = Shape.parse(text)
    s = np.concatenate([[0, -(2**31), 2**31 - 1], *(sign * np.geomspace(1, 2**31 - 1, 5000) // 1 for sign in (1, -1))])
    intercept, slope = inverse_cdf_table(shape)[s.astype(np.float32).view(np.uint32) >> 16].T
    p = np.abs(s + 0.5) / 2**32
    np.testing.assert_allclose(intercept + slope * s, np.where(s >= 0, shape.ppf(p), shape.isf(p)), 2e-5, 2e-5)


def test_a_two_level_shape_takes_two_values_only():
    values, counts = np.unique(draws("two-level:0.123", 50_000, 64), return_counts=True)
    assert values == pytest.approx(Shape.parse("two-level:0.123").atoms[0])
    assert stats.binomtest(counts[1], counts.sum(), 0.123).pvalue > 1e-3


def test_variance_beyond_the_tables_reach_is_reported():
    with pytest.warns(UserWarning, match="rarer than"):
        inverse_cdf_table(Shape.parse("student-t:2.2"))


@pytest.mark.parametrize("power", [1, 2])
def test_columns_reads_and_keys_are_uncorrelated(power):
    first, second = draws("gaussian", 40_001, 96, key=7), draws("gaussian", 40_001, 96, key=8)
    series = np.concatenate([first[1:], first[:-1], second[1:]], axis=1).astype(float) ** power
    scores = np.corrcoef(series.T)[np.triu_indices(series.shape[1], 1)] * np.sqrt(len(series))
    assert np.abs(scores).max() < 5.5
    assert scores.std() == pytest.approx(1, abs=0.02)


def test_a_sum_across_columns_is_gaussian():
    total = draws("gaussian", 200_000, 256).sum(1) / 16
    assert stats.kstest(total, "norm").pvalue > 1e-3
    assert abs(stats.kurtosis(total)) < 4 * np.sqrt(24 / len(total))


def test_calls_from_several_threads_agree():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: draws("laplace", 5000, 33), range(8)))
    assert all(np.array_equal(result, results[0]) for result in results)


def test_one_and_two_threads_give_the_same_bits_and_torch_keeps_its_count():
    program = """
import hashlib, torch, crossbar, devices
for threads in (1, 2):
    torch.set_num_threads(threads)
    x, mean = torch.randn(2, 99, 300, generator=torch.Generator().manual_seed(0))
    y = crossbar.Array(mean, mean.abs(), devices.load("laplace"), crossbar.Hardware.ideal(rows=128))(x)
    print(hashlib.sha256(y.numpy()).hexdigest(), torch.get_num_threads())
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    printed = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    first, one, second, two = printed.stdout.split()
    assert (first, one, two) == (second, "1", "2")


@pytest.mark.parametrize("text", ["gaussian", "student-t:3", "lognormal:1", "cusp:0.2,0.9", "bimodal:4"])
def test_every_draw_is_the_exact_quantile_to_the_stated_resolution(text):
    shape = Shape.parse(text)
    np.testing.assert_allclose(draws(text, 2000, 64), plain_draws(shape, 1, 0, 2000, 1, 64)[:, 0], 1e-4, 1e-4)
    assert inverse_cdf_table(shape).flat[HAS_QUARTICS] == (text != "bimodal:4")


def test_draws_outside_a_product_are_the_products():
    assert np.array_equal(unit_cells.draws(Shape("laplace"), 70, 33, key=1), draws("laplace", 70, 33))


@pytest.mark.skipif("+avx2" not in get_host_cpu_features(), reason="there is one path here")
def test_the_path_for_symmetric_shapes_gives_the_same_bits():
    table = inverse_cdf_table(Shape("laplace"))
    assert table.flat[IS_SYMMETRIC] and not inverse_cdf_table(Shape.parse("lognormal:1")).flat[IS_SYMMETRIC]
    general = table.copy()
    general.flat[IS_SYMMETRIC], general.flags.writeable = 0, False
    fast, usual = (unit_draws((30_000, 80), each, 1, 0, 0, torch.device("cpu")) for each in (table, general))
    assert torch.equal(fast, usual) and fast.abs().max() > 8


@pytest.mark.skipif("+avx512f" not in get_host_cpu_features(), reason="the processor has no AVX-512")
def test_the_portable_path_gives_the_same_bits():
    program = """
import sys, devices
from crossbar.engines.draws import draws
sys.stdout.buffer.write(draws(devices.Shape("student-t", (4.0,)), 500, 64, 1).numpy().tobytes())
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    printed = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
    assert printed.stdout == draws("student-t:4", 500, 64).tobytes()


@pytest.mark.parametrize("text", ["student-t:4", "bimodal:4"])
def test_a_narrow_array_gives_the_bits_of_a_wide_ones_first_columns(text):
    x, cells = torch.randn(2, 203, 140, generator=torch.Generator().manual_seed(0))
    x, cells, table = x.relu(), cells[:140], inverse_cdf_table(Shape.parse(text))
    wide, *others = (noisy_product(x, cells[:, :n], cells[:, :n].abs(), table, 5, 7, 9) for n in (140, 40, 3))
    assert all(torch.equal(wide[:, : each.shape[1]], each) for each in others)
