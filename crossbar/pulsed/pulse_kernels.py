"""Applying pulses to cells, one at a time, from the card's own response. Conductances are shares of the range.

`response` is (4, nodes): the mean step up and down, and their stds, at even shares. `scores` is (2, quantiles) of each
direction's noise. The random numbers are SplitMix64's, from a key, so the same key gives the same pulses.
"""

import numba
import numpy as np

from crossbar.compiling import compiled

_GAMMA, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
QUANTILES = 4096


@numba.njit(inline="always")
def _random(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The next state, and 32 random bits."""
    state = mixed = state + _GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND
    return state, (mixed ^ (mixed >> np.uint64(31))) >> np.uint64(32)


@numba.njit(inline="always")
def _pulsed(
    share: float, gain: float, way: int, response: np.ndarray, scores: np.ndarray, state: np.uint64
) -> tuple[float, np.uint64]:
    """`way` is 0 for up, and 1 for down."""
    place = share * (response.shape[1] - 1)
    node = min(int(place), response.shape[1] - 2)
    part = place - node
    mean = response[way, node] + part * (response[way, node + 1] - response[way, node])
    std = response[2 + way, node] + part * (response[2 + way, node + 1] - response[2 + way, node])
    state, bits = _random(state)
    return min(max(share + gain * mean + std * scores[way, bits % np.uint64(QUANTILES)], 0.0), 1.0), state


@numba.njit(inline="always")
def _trains(
    values: np.ndarray, chance: float, slots: int, lines: np.ndarray, words: np.ndarray, state: np.uint64
) -> tuple[int, np.uint64]:
    """List the lines that fire, each with a bit for every slot in which it does."""
    count = 0
    for line in range(len(values)):
        if values[line] != 0:
            threshold, word = abs(values[line]) * chance * 2.0**32, 0
            for slot in range(slots):
                state, bits = _random(state)
                word |= (bits < threshold) << slot
            lines[count], words[count] = line, word
            count += word != 0
    return count, state


@compiled()
def by_coincidence(
    shares: np.ndarray,
    gains: np.ndarray,
    response: np.ndarray,
    scores: np.ndarray,
    x: np.ndarray,
    d: np.ndarray,
    rate: float,
    most_slots: int,
    key: int,
) -> int:
    """For each sample in turn, cell (j, i) takes a pulse in each slot in which both its lines fire. That makes
    rate x_j d_i pulses up on average, unless they need more than `most_slots`. It returns the number of pulses."""
    state, total = np.uint64(key), 0
    rows, row_words = np.empty(x.shape[1], np.int64), np.empty(x.shape[1], np.int64)
    columns, column_words = np.empty(d.shape[1], np.int64), np.empty(d.shape[1], np.int64)
    for sample in range(len(x)):
        largest_x, largest_d = np.abs(x[sample]).max(), np.abs(d[sample]).max()
        needed = min(rate * largest_x * largest_d, most_slots)
        if not needed > 0:
            continue
        slots = int(np.ceil(needed))
        chance = np.sqrt(needed / slots)
        fired_columns, state = _trains(d[sample], chance / largest_d, slots, columns, column_words, state)
        if not fired_columns:
            continue
        fired_rows, state = _trains(x[sample], chance / largest_x, slots, rows, row_words, state)
        for a in range(fired_rows):
            j = rows[a]
            for b in range(fired_columns):
                i, both = columns[b], row_words[a] & column_words[b]
                way = int((x[sample, j] > 0) != (d[sample, i] > 0))
                while both:
                    shares[j, i], state = _pulsed(shares[j, i], gains[j, i], way, response, scores, state)
                    both &= both - 1
                    total += 1
    return total


@compiled()
def by_count(
    shares: np.ndarray,
    gains: np.ndarray,
    response: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    key: int,
) -> int:
    """Cell (rows[k], i) takes counts[k, i] pulses, which are down if that is negative."""
    state, total = np.uint64(key), 0
    for k in range(len(rows)):
        j = rows[k]
        for i in range(counts.shape[1]):
            pulses = int(abs(counts[k, i]))
            for _ in range(pulses):
                way = int(counts[k, i] < 0)
                shares[j, i], state = _pulsed(shares[j, i], gains[j, i], way, response, scores, state)
            total += pulses
    return total
