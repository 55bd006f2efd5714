"""Generated trajectories: sums of sinusoids, a noisy Lorenz system, and periodic PDEs u_t + u u_x = L u."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft

from analogbnn.nn.examples import Examples
from analogbnn.training.splits import Splits

POINTS, HORIZON, WINDOW = 256, 40, 16
_SIZES = 160, 16, 32  # trajectories to train on, to validate and to test


@dataclass(frozen=True)
class Equation:
    """`linear` is L at a wavenumber. States are `interval` apart, which the solver covers in `substeps`."""

    length: float
    linear: Callable[[np.ndarray], np.ndarray]
    interval: float
    substeps: int
    amplitude: float


EQUATIONS = {
    "burgers": Equation(2 * np.pi, lambda k: -0.01 * k**2, 0.05, 10, 0.15),
    "kdv": Equation(128, lambda k: 1j * k**3, 1.0, 20, 0.3),
    "ks": Equation(64, lambda k: k**2 - k**4, 0.5, 10, 0.5),
}


def solve(equation: Equation, start: np.ndarray, steps: int) -> np.ndarray:
    """(..., points) to (..., steps + 1, points), by ETDRK4 (Cox and Matthews 2002) with its weights from contour means
    (Kassam and Trefethen 2005). The product is taken on a grid of twice the points, so it has no aliasing."""
    points = start.shape[-1]
    h = equation.interval / equation.substeps
    k = 2 * np.pi * fft.rfftfreq(points, equation.length / points)
    linear = h * equation.linear(k)
    z = linear[:, None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    half, whole, grown = np.exp(linear / 2), np.exp(linear), np.exp(z)
    q, first, middle, last = (
        h * each.mean(1)
        for each in (
            (np.exp(z / 2) - 1) / z,
            (-4 - z + grown * (4 - 3 * z + z**2)) / z**3,
            (2 + z + grown * (z - 2)) / z**3,
            (-4 - 3 * z - z**2 + grown * (4 - z)) / z**3,
        )
    )

    def advection(v: np.ndarray) -> np.ndarray:
        return -1j * k * (k < k[-1]) * fft.rfft(fft.irfft(v, 2 * points) ** 2)[..., : len(k)]

    v = fft.rfft(start)
    states = [start]
    for _ in range(steps):
        for _ in range(equation.substeps):
            at_v = advection(v)
            at_a = advection(a := half * v + q * at_v)
            at_b = advection(half * v + q * at_a)
            at_c = advection(half * a + q * (2 * at_b - at_v))
            v = whole * v + first * at_v + 2 * middle * (at_a + at_b) + last * at_c
        states.append(fft.irfft(v, points))
    return np.stack(states, axis=-2)


def random_starts(equation: Equation, count: int, points: int = POINTS) -> np.ndarray:
    """Sums of four sines, with 1 to 3 periods on the domain."""
    rng = np.random.RandomState(0)
    places = 2 * np.pi * np.arange(points) / points
    size, periods = rng.uniform(-1, 1, (count, 4, 1)), rng.randint(1, 4, (count, 4, 1))
    return equation.amplitude * (size * np.sin(periods * places + rng.uniform(0, 2 * np.pi, (count, 4, 1)))).sum(1)


def load_equation(name: str) -> Splits:
    equation = EQUATIONS[name]
    return _splits(solve(equation, random_starts(equation, sum(_SIZES)), HORIZON))


def load_sines() -> Splits:
    """Three sinusoids, and measurement noise of 0.02. A state is the last 16 values."""
    rng = np.random.RandomState(0)
    times = np.arange(WINDOW + HORIZON)
    sizes = (1000, 32, 100)
    ranges = ((0.2, 0.6), (0.1, 0.5), (0.0, 2 * np.pi))
    size, rate, phase = (rng.uniform(low, high, (sum(sizes), 3, 1)) for low, high in ranges)
    series = (size * np.sin(rate * times + phase)).sum(1) + rng.normal(0, 0.02, (sum(sizes), len(times)))
    return _splits(np.lib.stride_tricks.sliding_window_view(series, WINDOW, axis=1), sizes)


def lorenz_forcing(states: np.ndarray) -> np.ndarray:
    """The noise's strength, in the system's units: 0.2 on the wing with x < 0, and 2 on the other."""
    return 1.1 + 0.9 * np.tanh(states[..., :1])


def solve_lorenz(start: np.ndarray, steps: int, rng: np.random.RandomState | None) -> np.ndarray:
    """(..., 3) to (..., steps + 1, 3), 0.05 apart, by Heun's method. With `rng`, each substep adds the forcing."""

    def slope(state: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(state, -1, 0)
        return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=-1)

    state = start
    states = [start]
    h = 0.05 / 20
    for _ in range(steps):
        for _ in range(20):
            kick = lorenz_forcing(state) * rng.normal(0, h**0.5, state.shape) if rng else 0
            state = state + h / 2 * ((first := slope(state)) + slope(state + h * first)) + kick
        states.append(state)
    return np.stack(states, axis=-2)


def load_lorenz() -> Splits:
    """Predictability varies with the state, through both the chaos and the forcing. Values are about standardised."""
    rng = np.random.RandomState(0)
    sizes = (1000, 200, 200)
    centre = np.array([0, 0, 24])
    settled = solve_lorenz(centre + rng.normal(0, 8, (sum(sizes), 3)), 200, rng)[:, -1]
    return _splits((solve_lorenz(settled, HORIZON, rng) - centre) / 8.5, sizes)


def _splits(trajectories: np.ndarray, sizes: tuple[int, ...] = _SIZES) -> Splits:
    """Training has single steps, batched by their time, as the tVAMP prior wants. The others have whole futures."""
    train, *others = torch.tensor(trajectories, dtype=torch.float32).split(sizes)
    steps = Examples(train[:, :-1].flatten(0, 1), train[:, 1:, None].flatten(0, 1))
    validation, test = (Examples(part[:, 0], part[:, 1:]) for part in others)
    return Splits(steps, validation, test, lengths=torch.arange(HORIZON).repeat(len(train)))
