"""A user's own metrics: functions of the prediction for all test examples, and their targets."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from analogbnn.stats.tally import bootstrap
from devices.errors import InputError

Metrics = Mapping[str, Callable[[np.ndarray, Any], float]]


class Predictions(NamedTuple):
    """A row for each example, or for each token. `targets` is None without labels."""

    outputs: np.ndarray
    targets: np.ndarray | None

    @classmethod
    def joined(cls, parts: list["Predictions"]) -> "Predictions":
        """In shapes that do not broadcast against each other: the outputs take the targets' if there is one for each,
        and otherwise a single target for each row has no axis of its own."""
        outputs = np.concatenate([part.outputs for part in parts])
        if parts[0].targets is None:
            return cls(outputs, None)
        targets = np.concatenate([np.asarray(part.targets) for part in parts])
        if outputs.size == targets.size:
            return cls(outputs.reshape(targets.shape), targets)
        return cls(outputs, targets.ravel() if targets.size == len(outputs) else targets)

    def of(self, rows: np.ndarray) -> "Predictions":
        """A copy, which a metric may change."""
        return Predictions(self.outputs[rows], None if self.targets is None else self.targets[rows])


def checked_metrics(given: object) -> Metrics:
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and all(isinstance(k, str) and callable(v) for k, v in given.items())):
        raise InputError('`metrics` must map names to functions of (outputs, targets), as in {"f1": function}')
    return dict(given)


def metric_values(metrics: Metrics, predictions: Predictions) -> dict[str, float]:
    found = {}
    for name, function in metrics.items():
        try:
            found[name] = float(function(*predictions.of(np.arange(len(predictions.outputs)))))
        except Exception as error:
            raise InputError(
                f"the metric {name!r} raised {type(error).__name__}: {error}. It gets (outputs, targets), in that "
                f"order, as arrays; the outputs are of shape {predictions.outputs.shape}. It must give one number"
            ) from error
    return found


def metric_changes(metrics: Metrics, before: Predictions, after: Predictions, seed: int) -> dict[str, list[float]]:
    """Each one's change, with a 95% interval over the same resampled rows. A resample on which a metric is not
    defined, such as an AUROC's with one class, is left out."""

    def change(name: str, rows: np.ndarray) -> float:
        try:
            return float(metrics[name](*after.of(rows))) - float(metrics[name](*before.of(rows)))
        except Exception:
            return math.nan

    def changes(rows: np.ndarray) -> np.ndarray:
        return np.array([change(name, rows) for name in metrics])

    size = len(before.outputs)
    with warnings.catch_warnings(action="ignore"):
        columns = zip(changes(np.arange(size)), *bootstrap(changes, size, seed), strict=True)
    return {name: [*map(float, column)] for name, column in zip(metrics, columns, strict=True)}
