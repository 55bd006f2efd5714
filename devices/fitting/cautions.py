"""What a reader of the fit should be warned of."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from devices.fitting.candidates import Options
from devices.fitting.likelihood import Parameter
from devices.fitting.ranking import Ranked
from devices.fitting.states import State
from devices.fitting.trend import default_window, find_trend, spread_changes

_ENOUGH = 1000  # independent readings
_VISIBLE = 0.02  # a gap between distribution functions that is worth a word
_LEAST_CHANGE = {"skew": 0.1, "excess_kurtosis": 0.2}


def _named(states: Sequence[State]) -> str:
    names = ", ".join(repr(state.name) for state in states[:4])
    return f"state{'s' * (len(states) > 1)} {names}" + (f" and {len(states) - 4} more" if len(states) > 4 else "")


def _span(values: Sequence[float], form: str = ".3g") -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (min(values), max(values))))


def about_readings(states: Sequence[State], options: Options) -> Iterator[str]:
    if (effective := sum(state.effective for state in states)) < _ENOUGH:
        yield (
            f"Too few samples: the readings are worth {effective:.0f} independent ones. Telling shapes apart takes "
            f"{_ENOUGH:,} or more, and the intervals are rough."
        )
    if coarse := [state for state in states if state.sample.step > 0.02]:
        steps = [state.sample.step for state in coarse]
        effect = "The shape is hardly resolved." if max(steps) > 0.5 else "The fit allows for that."
        yield f"Quantisation: the readings of {_named(coarse)} come in steps of {_span(steps, '.2g')} std. {effect}"
    outliers = {state: _outliers(state) for state in states}
    if wild := [state for state in states if outliers[state][0] > 0.1]:
        share, furthest = max(outliers.values())
        yield (
            f"Outliers: in {_named(wild)}, readings far outside the rest hold up to {share:.0%} of the variance; the "
            f"furthest is {furthest}. They are kept in the std; remove them if they are faults of the instrument."
        )
    if clipped := [state for state in states if _piles_up_at_an_end(state)]:
        yield (
            f"Clipping: in {_named(clipped)}, over 2% of a cell's readings lie at one end. Check the instrument's "
            "range and compliance."
        )
    if options.kind == "read-noise":
        if apart := [state for state in states if _cells_lie_apart(state)]:
            yield f"The cells of {_named(apart)} differ in conductance by over 25%. Are they different states?"
        yield from _about_stationarity(states, options)
        yield from _about_correlation(states, options)
    elif related := [state for state in states if state.correlated.inflation > 2]:
        yield f"Correlation: successive readings of {_named(related)} are not independent; the intervals allow for it."


def _piles_up_at_an_end(state: State) -> bool:
    """In any of its cells: a compliance limit often clips only the one that conducts most."""
    return state.sample.step < 0.2 and any(
        np.count_nonzero(trace.values == end) > max(10, 0.02 * len(trace.values))
        for trace in state.traces
        for end in (trace.values.min(), trace.values.max())
    )


def _cells_lie_apart(state: State) -> bool:
    means = [trace.values.mean() for trace in state.traces]
    return bool(np.std(means) > max(0.25 * abs(np.mean(means)), state.std))


def _outliers(state: State) -> tuple[float, str]:
    """Their share of the noise's variance, and the place of the furthest."""
    far, whole, furthest = 0.0, 0.0, (0.0, "")
    for trace, trend in zip(state.traces, state.trends, strict=True):
        noise = trace.values - (trace.values.mean() if trend.baseline is None else trend.baseline)
        low, high = np.quantile(noise[:: max(1, len(noise) // 100_000)], [0.05, 0.95])
        sizes = np.abs(noise - (low + high) / 2)
        far += float(np.square(noise[sizes > 10 * max(high - low, state.step)]).sum())
        whole += float(noise @ noise)
        cell = f" of cell {trace.cell.strip()!r}" if len(state.traces) > 1 else ""
        furthest = max(furthest, (sizes.max(), f"reading {sizes.argmax() + 1:,}{cell} in state {state.name!r}"))
    return far / whole if whole else 0.0, furthest[1]


def _about_stationarity(states: Sequence[State], options: Options) -> Iterator[str]:
    if moved := [state for state in states if any(trend.baseline is not None for trend in state.trends)]:
        jumps = sum(len(trend.jumps) for state in moved for trend in state.trends)
        yield (
            f"{'Detrended' if options.detrend == 'always' else 'Non-stationary'}: drift and jumps ({jumps}) were "
            f"removed from {_named(moved)}, with {_span([state.removed_share for state in moved], '.0%')} of the "
            "variance. The card's spectrum keeps them as slow noise"
            f"{'' if all(state.interval for state in moved) else ', which without `interval` is all a fixed error'}."
        )
    if options.detrend == "none":
        first = {state: state.traces[0] for state in states if state.traces[0].ordered}
        trends = {s: find_trend(t.values, options.window or default_window(len(t.values))) for s, t in first.items()}
        if drifting := [state for state, trend in trends.items() if trend.baseline is not None]:
            yield f"Non-stationary: there is drift in {_named(drifting)}, and with `detrend=none` it counts as noise."
    single = [state for state in states if len(state.traces) == 1]
    starts = {state: state.sample.values[: len(state.sample.values) // 100] for state in single}
    if early := [state for state, z in starts.items() if len(z) >= 20 and z @ z > 20 * len(z)]:
        yield f"The first 1% of {_named(early)} hold over 20% of the variance. If the cell was settling, pass `settle`."
    if uneven := [state for state in single if spread_changes(state.sample.values, state.effective)]:
        yield f"Non-stationary: the size of the noise changes over time in {_named(uneven)}, which widens the tails."


def _about_correlation(states: Sequence[State], options: Options) -> Iterator[str]:
    if opposed := [state for state in states if state.correlated.acf[1:2].sum() < -0.1 - 3 / np.sqrt(state.effective)]:
        yield f"Correlation: successive reads of {_named(opposed)} are negatively correlated, which no card models."
    if humming := [s for s in states if s.correlated.acf[2:2000].min(initial=0) < -0.3 - 4 / np.sqrt(s.effective)]:
        yield f"The readings of {_named(humming)} oscillate, as with mains hum, which counts as noise here."
    if not (related := [state for state in states if state.correlated.inflation > 1.1]):
        return
    times = [(state.correlated.time or 0) * (state.interval or 1) for state in related]
    wait = max(state.correlated.lag * (state.interval or 1) for state in related)
    if all(state.interval for state in related):
        found = f"{_span(times)} s. Reads are independent at up to {1 / wait:.3g} Hz"
    else:
        found = f"{_span(times)} reads. Reads are independent {wait:.0f} apart; pass `interval` to put this in the card"
    yield f"Correlation: the reads of {_named(related)} are correlated, with a correlation time of {found}."
    for state in related:
        window = options.window or default_window(len(state.traces[0].values))
        if state.removed_share and state.correlated.inflation > window / 20:
            yield "The noise is nearly as slow as the window, so its std and correlation time depend on `window`."
            break


def shape_gaps(states: Sequence[State]) -> list[tuple[float, bool]]:
    """Each state's Kolmogorov distance from all states pooled, and whether its shape differs beyond chance.

    That distance is blind to the tails, so a skew or kurtosis far from the states' median counts too.
    """
    typical = {name: np.median([state.noise[name].value for state in states]) for name in _LEAST_CHANGE}

    def moments_differ(state: State) -> bool:
        """By twice the reach of its interval, which allows for the number of tests and the median's own error."""
        return any(
            not 2 * each.low - each.value - least < typical[name] < 2 * each.high - each.value + least
            for name, least in _LEAST_CHANGE.items()
            for each in [state.noise[name]]
        )

    thinned = [state.sample.values[:: max(1, len(state.sample.values) // 20_000)] for state in states]
    pooled = np.sort(np.concatenate(thinned))
    gaps = []
    for state, values in zip(states, thinned, strict=True):
        ranks = np.searchsorted(pooled, np.sort(values), side="right") / len(pooled)
        gap = float(np.abs(ranks - np.arange(1, len(values) + 1) / len(values)).max())
        chance = stats.kstwobign.isf(0.01 / len(states)) / np.sqrt(min(state.effective, len(values)))
        steps = 0.4 * max(each.sample.step for each in states)
        gaps.append((gap, bool(len(states) > 1 and (gap > max(_VISIBLE, chance + steps) or moments_differ(state)))))
    return gaps


def about_shape(
    states: Sequence[State], chosen: Ranked, parameters: Sequence[Parameter], gaps: Sequence[tuple[float, bool]]
) -> Iterator[str]:
    effective = sum(state.effective for state in states)
    if chosen.distance > max(_VISIBLE, 1.63 / np.sqrt(effective)):
        yield (
            f"Poor fit: the distribution function of {chosen.name} is off by up to {chosen.distance:.3f}, more than "
            "chance explains."
        )
    elif abs(chosen.fitted.std - 1) > max(0.1, 3 / np.sqrt(effective)):
        yield f"Poor fit in the tails: {chosen.name} has {chosen.fitted.std:.2f} times the std of the readings."
    if not chosen.tied:
        yield f"{chosen.name} was asked for, but another family predicts held-out readings better."
    elif chosen.name == "empirical":
        yield "No simple family fits, so the shape is empirical. Past the last reading its tails are assumed Gaussian."
    if loose := [parameter.name for parameter in parameters if not parameter.identified]:
        why = " (the family's two terms coincide as B grows)" if chosen.name in ("cusp", "bell") else ""
        yield f"The readings cannot identify {', '.join(loose)}{why}: other values give much the same shape."
    if apart := [state for state, (_, differs) in zip(states, gaps, strict=True) if differs]:
        yield f"One shape does not serve all states: it is the pool of them all, and misses {_named(apart)}."
