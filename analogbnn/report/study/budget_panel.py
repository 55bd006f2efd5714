"""The error budget, as one picture of layers by causes."""

import re
from collections import defaultdict

import numpy as np

from analogbnn.report.content import Heatmap, Panel, Table
from analogbnn.report.figures import roughly
from analogbnn.report.labels import non_ideality
from analogbnn.studies.error_budget import ErrorBudget, Suggestion
from analogbnn.studies.measured_tiles import OFF_TARGET

_MOST_ROWS, _LEAST_SHARE = 24, 0.005


def budget_panel(budget: ErrorBudget) -> Panel | None:
    if not (total := sum(budget.causes.values()) + budget.unexplained):
        return None
    parts = {non_ideality(name): part for name, part in budget.causes.items()}
    parts |= {"unexplained": budget.unexplained} if budget.unexplained > _LEAST_SHARE * total else {}
    simulated = {non_ideality(name) for name in budget.simulated}
    rows = [
        (name, roughly(part), f"{part / total:.0%}", "simulated" if name in simulated else "")
        for name, part in parts.items()
    ]
    text = (
        "Each cause's part of the distance on the outputs. The tile model and one backward pass predict "
        f"{roughly(budget.predicted)} in all, and the parts are scaled to the measured {roughly(total)}."
    )
    if OFF_TARGET in budget.simulated:
        text = (
            "Each cause's part of the distance on the outputs. The conductances' part is what the same chip gains on "
            "its targets. No other cause gets more than the tile model predicts for it."
        )
    elif simulated:
        text += " Those two are far apart, so the chip was also simulated without each leading cause."
    return Panel(
        "Error budget", text, [*filter(None, [_picture(budget, total)])], [Table(("cause", "part", "share", ""), rows)]
    )


def about_the_suggestion(suggestion: Suggestion) -> str:
    settings = " and ".join(f"{name} = {value:g}" for name, value in suggestion.settings.items())
    return (
        f"{settings} in `hardware`, which is predicted to leave a distance of about {roughly(suggestion.distance)}, "
        f"for {suggestion.energy_factor:.2g} times the arrays' energy"
    )


def _picture(budget: ErrorBudget, total: float) -> Heatmap | None:
    """Where layers are many, those that differ only in their block's number share a row."""
    rows: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(budget.causes)))
    for label, losses in budget.layers.items():
        row = re.sub(r"(?<![^.])\d+(?=\.)", "*", label) if len(budget.layers) > _MOST_ROWS else label
        rows[row] += [losses.get(name, 0.0) / total for name in budget.causes]
    largest = sorted(rows, key=lambda label: -rows[label].sum())[:_MOST_ROWS]
    labels = [label for label in rows if label in largest]
    shares = np.array([rows[label] for label in labels])
    if not (shown := shares.sum(0) > _LEAST_SHARE).any():
        return None
    causes = [non_ideality(name) for name, is_shown in zip(budget.causes, shown, strict=True) if is_shown]
    return Heatmap("Share of the distance", labels, causes, shares[:, shown])
