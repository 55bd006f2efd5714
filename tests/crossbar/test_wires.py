import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import devices
from crossbar import Array, Hardware, Transposed
from crossbar.nonidealities.ir_drop import solve_tile


def nodal(g, volts, row_resistance, column_resistance):
    """Column currents from Kirchhoff's law at every node, and their derivatives by every conductance."""
    (rows, columns), cells = g.shape, sparse.diags(g.ravel())

    def chain(size, open_end):
        main = np.full(size, 2.0)
        main[open_end] = 1
        return sparse.diags([-np.ones(size - 1), main, -np.ones(size - 1)], [-1, 0, 1])

    along = sparse.kron(sparse.eye(rows), chain(columns, -1)) / row_resistance
    down = sparse.kron(chain(rows, 0), sparse.eye(columns)) / column_resistance
    solve = sparse.linalg.splu(sparse.bmat([[along + cells, -cells], [-cells, down + cells]], "csc")).solve
    driven, sensed = np.zeros((2, rows, columns)), np.zeros((2, rows, columns, columns))
    driven[0, :, 0], sensed[1, -1] = volts / row_resistance, np.eye(columns) / column_resistance
    v, adjoint = solve(driven.ravel()).reshape(driven.shape), solve(sensed.reshape(-1, columns)).reshape(sensed.shape)
    return v[1, -1] / column_resistance, (v[0] - v[1])[..., None] * (adjoint[1] - adjoint[0])


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0.01, 300), st.floats(0.01, 300))
def test_the_elimination_equals_the_full_nodal_solve(rows, columns, row_resistance, column_resistance):
    rng = np.random.default_rng(rows)
    g, volts = rng.uniform(-2e-5, 2e-4, (rows, columns)).clip(0), rng.random(rows)
    expected = nodal(g, volts, row_resistance, column_resistance)[0]
    np.testing.assert_allclose(volts @ solve_tile(g, row_resistance, column_resistance)[0], expected, 1e-8, 1e-16)


@pytest.mark.parametrize("resistances", [(0, 20), (20, 0)])
def test_one_resistance_may_be_zero(resistances):
    g = np.random.default_rng(0).uniform(0, 2e-4, (7, 4))
    expected = nodal(g, np.ones(7), *(value or 1e-5 for value in resistances))[0]
    np.testing.assert_allclose(solve_tile(g, *resistances)[0].sum(0), expected, 1e-6)


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
@pytest.mark.parametrize(("rows", "columns", "backwards"), [(13, 5, False), (4, 11, False), (6, 9, True)])
def test_an_array_agrees_with_ngspice(rows, columns, backwards, tmp_path):
    rng = np.random.default_rng(0)
    mean, volts = torch.tensor(rng.normal(size=(columns, rows))), rng.uniform(-0.2, 0.2, columns if backwards else rows)
    array = Array(mean, 0, devices.load("rram"), Hardware.ideal(row_resistance=40, column_resistance=7))

    def spice(g, along, down):
        ends = [f"r{i}_0" for i in range(rows)], [f"c{rows}_{j}" for j in range(columns)]
        driven, sensed = ends[::-1] if backwards else ends
        lines = ["crossbar", *(f"Vin{k} {driven[k]} 0 {v:.17g}" for k, v in enumerate(volts))]
        for i, j in np.ndindex(rows, columns):
            lines += [f"Rr{i}_{j} r{i}_{j} r{i}_{j + 1} {along}", f"Rc{i}_{j} c{i}_{j} c{i + 1}_{j} {down}"]
            lines.append(f"Rg{i}_{j} r{i}_{j + 1} c{i}_{j} {1 / g[i, j]:.17g}")
        lines += [f"Vout{k} {node} 0 0" for k, node in enumerate(sensed)]
        lines += [".control", "set numdgt=12", "op", *(f"print i(Vout{k})" for k in range(len(sensed)))]
        lines += [".endc", ".end"]
        (tmp_path / "tile.cir").write_text("\n".join(lines))
        printed = subprocess.run(["ngspice", "-b", tmp_path / "tile.cir"], capture_output=True, text=True).stdout
        return np.array(re.findall(r"i\(vout\d+\) = (\S+)", printed), dtype=float)

    (plus, minus), gain = array.silicon.devices().conductance[0], float(mean.abs().max()) / array.spec.span
    found = (Transposed(array) if backwards else array)(torch.tensor(volts)[None])[0].numpy()
    np.testing.assert_allclose(found, gain * (spice(plus, 40, 7) - spice(minus, 40, 7)), rtol=1e-6)
    assert not np.allclose(found, gain * (spice(plus, 7, 40) - spice(minus, 7, 40)), rtol=1e-3)


@pytest.mark.parametrize(
    ("resistance", "signed", "bound"), [(1, True, 0.01), (1, False, 0.06), (5, True, 0.02), (5, False, 0.3)]
)
def test_the_error_of_passing_noise_through_to_first_order(resistance, signed, bound):
    rng = np.random.default_rng(0)
    g, volts = rng.uniform(1e-6, 1e-4, (64, 48)), rng.uniform(-signed, 1, 64)
    exact = np.sqrt((nodal(g, volts, resistance, resistance)[1] ** 2).sum((0, 1)))
    error = np.abs(np.sqrt(volts**2 @ solve_tile(g, resistance, resistance)[1] ** 2) / exact - 1).max()
    ignoring_wires = np.abs(np.linalg.norm(volts) / exact - 1).max()
    print(f"{resistance} ohm, signed inputs {signed}: {error:.1%}, against {ignoring_wires:.1%} with no wires")
    assert error < min(bound, ignoring_wires / 2)
