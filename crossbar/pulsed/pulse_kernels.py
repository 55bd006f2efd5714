"""Applying pulses to cells, one at a time, from the card's own response. Conductances are shares of the range.

The random numbers are SplitMix64's, from a key, so the same key gives the same pulses.
"""

from typing import NamedTuple

import numba
import numpy as np

from crossbar.compiling import compiled

_GAMMA, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
QUANTILES = 4096


class PulsedCells(NamedTuple):
    """The first four are (rows, columns). `mean` is what a read sees, and is kept at `span` times each cell's share
    less its reference's. `response` is (4, nodes): the mean step up and down, and their stds, at even shares. `scores`
    is (2, quantiles) of each direction's noise."""

    shares: np.ndarray
    reference: np.ndarray
    gains: np.ndarray
    mean: np.ndarray
    span: np.float32
    response: np.ndarray
    scores: np.ndarray


@numba.njit(inline="always")
def _random(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The next state, and 32 random bits."""
    state = mixed = state + _GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND
    return state, (mixed ^ (mixed >> np.uint64(31))) >> np.uint64(32)


@numba.njit(inline="always")
def _pulsed(
    share: np.float32, gain: np.float32, way: np.uint64, response: np.ndarray, scores: np.ndarray, bits: np.uint64
) -> np.float32:
    """`way` is 0 for up, and 1 for down."""
    place = share * np.float32(response.shape[1] - 1)
    node = np.uint64(min(np.int32(place), response.shape[1] - 2))
    after, of_std, part = node + np.uint64(1), way + np.uint64(2), place - np.float32(np.int32(node))
    mean = response[way, node] + part * (response[way, after] - response[way, node])
    std = response[of_std, node] + part * (response[of_std, after] - response[of_std, node])
    moved = share + gain * mean + std * scores[way, bits % np.uint64(QUANTILES)]
    return min(max(moved, np.float32(0)), np.float32(1))


@numba.njit(inline="always")
def _largest(values: np.ndarray) -> np.float32:
    largest = np.float32(0)
    for value in values:
        largest = max(largest, abs(value))
    return largest


@numba.njit(inline="always")
def _trains(
    values: np.ndarray, chance: float, slots: int, lines: np.ndarray, words: np.ndarray, state: np.uint64
) -> tuple[int, np.uint64]:
    """List the lines that fire, each with a bit for every slot in which it does."""
    count = 0
    for line in range(len(values)):
        if values[line] != 0:
            threshold, word = np.uint64(abs(values[line]) * chance * 2.0**32), 0
            for slot in range(slots):
                state, bits = _random(state)
                word |= (bits < threshold) << slot
            lines[count], words[count] = line, word
            count += word != 0
    return count, state


@compiled()
def by_coincidence(cells: PulsedCells, x: np.ndarray, d: np.ndarray, rate: float, most_slots: int, key: int) -> int:
    """For each sample in turn, cell (j, i) takes a pulse in each slot in which both its lines fire. That makes
    rate x_j d_i pulses up on average, unless they need more than `most_slots`. It returns the number of pulses."""
    shares, reference, gains, mean, span, response, scores = cells
    state, total = np.uint64(key), 0
    rows, row_words = np.empty(x.shape[1], np.uint64), np.empty(x.shape[1], np.int64)
    columns, column_words = np.empty(d.shape[1], np.uint64), np.empty(d.shape[1], np.int64)
    waiting, words = np.empty_like(columns), np.empty_like(column_words)
    for sample in range(len(x)):
        inputs, errors = x[sample], d[sample]
        largest_x, largest_d = _largest(inputs), _largest(errors)
        needed = min(abs(rate) * largest_x * largest_d, most_slots)
        if not needed > 0:
            continue
        slots = int(np.ceil(needed))
        chance = np.sqrt(needed / slots)
        fired_columns, state = _trains(errors, chance / largest_d, slots, columns, column_words, state)
        if not fired_columns:
            continue
        fired_rows, state = _trains(inputs, chance / largest_x, slots, rows, row_words, state)
        for a in range(fired_rows):
            j, count = rows[a], np.uint64(0)
            is_positive = inputs[j] * rate > 0
            # The row's cells take one pulse each in every round, with no branch that the processor could mispredict.
            for b in range(fired_columns):
                both = row_words[a] & column_words[b]
                waiting[count], words[count] = columns[b], both
                count += np.uint64(both != 0)
            while count:
                total += np.int64(count)  # type: ignore[assignment]
                left = np.uint64(0)
                for k in range(count):
                    i, later = waiting[k], words[k] & (words[k] - 1)
                    state, bits = _random(state)
                    way = np.uint64(is_positive != (errors[i] > 0))
                    share = shares[j, i] = _pulsed(shares[j, i], gains[j, i], way, response, scores, bits)
                    mean[j, i] = (share - reference[j, i]) * span
                    waiting[left], words[left] = i, later
                    left += np.uint64(later != 0)
                count = left
    return total


@compiled()
def by_count(cells: PulsedCells, rows: np.ndarray, counts: np.ndarray, key: int) -> int:
    """Cell (rows[k], i) takes counts[k, i] pulses, which are down if that is negative."""
    shares, reference, gains, mean, span, response, scores = cells
    state, total = np.uint64(key), 0
    for k in range(len(rows)):
        j = rows[k]
        for i in range(counts.shape[1]):
            pulses, way = int(abs(counts[k, i])), np.uint64(counts[k, i] < 0)
            for _ in range(pulses):
                state, bits = _random(state)
                share = shares[j, i] = _pulsed(shares[j, i], gains[j, i], way, response, scores, bits)
                mean[j, i] = (share - reference[j, i]) * span
            total += pulses
    return total


@compiled()
def scaled_differences(out: np.ndarray, shares: np.ndarray, reference: np.ndarray, scale: np.float32) -> None:
    """In one pass."""
    for j in range(len(out)):
        for i in range(out.shape[1]):
            out[j, i] = (shares[j, i] - reference[j, i]) * scale
