"""The physical models behind the simulated traces. Nothing here is measured."""

import numpy as np

from devices.shapes.law import Floats


def mtj_reads(reads: int, rng: np.random.Generator, pulse: float = 0.5, gap: float = 5.0) -> Floats:
    """Reads of an in-plane free layer, in units of its conductance swing. Times are in units of tau.

    The angle diffuses, with variance 2 t / tau. A pulse averages cos(angle), a read is the difference of two
    consecutive pulses, and `gap` passes before the next read.
    """
    steps = 64
    moves = rng.normal(0, np.sqrt(2 * pulse / steps), (reads, 2 * steps))
    moves[:, 0] += rng.normal(0, np.sqrt(2 * gap), reads)
    angle = rng.uniform(0, 2 * np.pi) + np.cumsum(moves).reshape(reads, 2, steps)
    first, second = np.cos(angle).mean(axis=2).T
    return first - second


def ecram_reads(reads: int, rng: np.random.Generator, interval: float, traps: int = 12) -> Floats:
    """A sum of symmetric two-state traps plus thermal noise, in units of the median trap's amplitude.

    Amplitudes are lognormal (sigma 0.5), switching rates log-uniform from 1 kHz to 1 MHz, and thermal noise has the
    median trap's amplitude.
    """
    amplitudes = rng.lognormal(0, 0.5, traps)
    rates = 10 ** rng.uniform(3, 6, traps)
    switched = rng.random((reads, traps)) < (1 - np.exp(-2 * rates * interval)) / 2
    states = (rng.integers(2, size=traps) + np.cumsum(switched, axis=0)) % 2
    return (2 * states - 1) @ amplitudes + rng.normal(size=reads)
