"""A sweep: a brief study at each point of a grid of device, hardware and sampling settings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

import devices
from analogbnn.analyses.analysis import StudyOptions
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.selection import Choices, names_of
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain, versions
from analogbnn.studies.grids.grid import Grid, grid_of, is_number
from analogbnn.studies.grids.runner import Workers, check_any_finished, run_points
from analogbnn.studies.grids.workers import Outcome, failed
from analogbnn.studies.results import numbered_names
from analogbnn.studies.study import DeviceLike
from analogbnn.studies.study_run import run_study
from analogbnn.tasks.metrics import Metrics, checked_metrics
from analogbnn.tasks.task import Task
from crossbar import Hardware
from devices import Device
from devices.errors import MISTAKES, InputError, explain
from devices.files import as_path
from devices.settings import Settings

_OF_A_DISTANCE = "distance", "low", "high", "verdict", "failed"
_COSTS = {
    "samples_drawn": "comparison.samples",
    "prediction_samples": "cost.samples",
    "effective_samples": "comparison.effective_samples",
    "energy": "cost.energy",
    "latency": "cost.latency",
    "area": "cost.area",
}


class SweepPoint(Settings):
    """With `baseline`, the distances are from that chip. `content` is the subject's digest."""

    content: str | None
    sampling: Sampling
    device: Device
    hardware: Hardware
    baseline: tuple[Device, Hardware] | None


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """A row has its axes' values, then its figures or its `error`.

    An answer has the other axes' values, the `value`, and the verdict on the `next` harsher one, the `next_value`.
    """

    grid: Grid
    rows: list[dict[str, Any]]
    answers: list[dict[str, Any]]
    warnings: list[str]

    @property
    def points(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @property
    def cheapest(self) -> dict[str, Any] | None:
        """The row of least energy among those that are equivalent to the software network."""
        if self.grid.find and self.grid.find.against == "off":
            return None
        verdict = self.grid.find.verdict if self.grid.find else "verdict"
        passing = [row for row in self.rows if row.get(verdict) == "equivalent" and row.get("energy")]
        return min(passing, key=lambda row: row["energy"], default=None)

    @property
    def summary(self) -> dict[str, Any]:
        summary = {
            "format": "analogbnn-sweep-summary",
            "version": 1,
            "rows": self.rows,
            "answers": self.answers,
            "cheapest": self.cheapest,
            "find": self.grid.find and self.grid.find.model_dump(),
            "axes": self.grid.axes,
            "fixed": self.grid.fixed,
            "warnings": self.warnings,
            "versions": versions("torch", "numba"),
        }
        return plain(summary)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table.to_html(max_rows=60, na_rep="-") for table in self._tables())

    def _tables(self) -> list[pd.DataFrame]:
        points = self.points.dropna(axis="columns", how="all")
        return [pd.DataFrame(self.answers), points] if self.answers else [points]


def sweep(
    network: nn.Module,
    x: Inputs,
    y: object = None,
    device: DeviceLike | Sequence[DeviceLike] = "mtj",
    hardware: Mapping[str, Any] | None = None,
    calibration: Inputs | None = None,
    task: Task | str | None = None,
    *,
    card: Mapping[str, Any] | None = None,
    find: Mapping[str, str] | None = None,
    layers: Choices = None,
    folder: str | PathLike[str] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    metrics: Metrics | None = None,
    **sampling: Any,
) -> Sweep:
    """Study a trained network on a grid. `hardware`, `card` and `find` are the tables of a sweep file, and every list
    is an axis. The other keywords are `samples`, `inputs`, `seed`, `engine` and those of the mapping, as for
    `study`.

    With a `folder`, finished points are kept there, and not run again unless something that they depend on may have
    changed. Other `workers` than this process, or a Dask
    `scheduler`, need a network and data that can be sent to them.
    """
    hardware, card, sampling = map(_with_lists, (hardware, card, sampling))
    Sampling(**{name: value[0] if isinstance(value, list) and value else value for name, value in sampling.items()})
    tables = {
        name: table for name, table in (("hardware", hardware), ("card", card), ("find", find)) if table is not None
    }
    if wrong := [name for name, table in tables.items() if not isinstance(table, Mapping)]:
        raise InputError(f'`{wrong[0]}` must be a dict of settings, such as {{"adc_bits": [4, 6, 8]}} for hardware')
    several = isinstance(device, list | tuple)
    loaded = [*map(devices.load, device)] if isinstance(device, list | tuple) else [devices.load(device)]
    cards = dict(zip(numbered_names(loaded), loaded, strict=True))
    grid = grid_of({"device": [*cards] if several else next(iter(cards)), **sampling, **tables}, cards.__getitem__)
    subject = Subject.of_arguments(network, x, y, calibration, task)
    analog = names_of(network, layers)
    subject = replace(subject, metrics=checked_metrics(metrics))
    check_metric_names(grid, subject.metrics)
    content = None if folder is None else subject.digest()

    def point_of(settings: dict[str, Any]) -> SweepPoint:
        device, hardware = grid.chip(settings)
        own = Sampling.among({"analog": analog} | settings)
        return SweepPoint(
            content=content, sampling=own, device=device, hardware=hardware, baseline=grid.baseline(settings)
        )

    place = as_path(folder) / "points" if folder is not None and content else None
    work = partial(_of_subject, subject, {})
    return run_sweep(grid, point_of, work, place, Workers(scheduler=scheduler, workers=workers), progress or silent)


def run_sweep(
    grid: Grid,
    point_of: Callable[[dict[str, Any]], Settings],
    work: Callable[[Any], dict[str, Any]],
    folder: Path | None,
    workers: Workers,
    progress: Progress = silent,
) -> Sweep:
    """`point_of` takes one combination's settings, and `work` gives that point's `figures_at`."""
    combinations = grid.combinations
    found = points_of(grid, point_of)
    points = [each for each in found if isinstance(each, Settings)]
    finished = iter(run_points(work, points, folder, workers, progress) if points else [])
    outcomes = [next(finished) if isinstance(each, Settings) else each for each in found]
    check_any_finished(outcomes)
    rows = []
    warned = defaultdict(list)
    for values, outcome in zip(combinations, outcomes, strict=True):
        rows.append(values | outcome.get("result", {}) | {"error": outcome.get("error")})
        for text in outcome["warnings"]:
            warned[text].append(", ".join(f"{name} = {value}" for name, value in values.items()))
    return Sweep(grid, rows, _answers(grid, rows), [_located(*each, len(rows)) for each in warned.items()])


def points_of(grid: Grid, point_of: Callable[[dict[str, Any]], Settings]) -> list[Settings | Outcome]:
    """For each combination its point, or why there can be none."""
    points: list[Settings | Outcome] = []
    for values in grid.combinations:
        try:
            points.append(point_of(grid.fixed | values))
        except MISTAKES as error:
            points.append(failed(explain(error)))
    return points


def figures_at(
    bench: Testbench, device: Device, hardware: Hardware, baseline: tuple[Device, Hardware] | None
) -> dict[str, Any]:
    result = run_study(bench, device, hardware, StudyOptions(brief=True), baseline)
    chip = result.analog
    figures = {
        _column(level, name): getattr(distance, name)
        for level, distance in chip.comparison.levels.items()
        for name in _OF_A_DISTANCE
    }
    of_metrics: dict[str, float] = {}
    for name in bench.subject.metrics:
        values = result.software.scores[name], chip.changes[name].low, chip.changes[name].high
        of_metrics |= dict(zip(_columns_beside(name), values, strict=True))
    costs = {name: attrgetter(field)(chip) for name, field in _COSTS.items()}
    return figures | chip.scores | {"software_nll": result.software.scores.get("nll")} | of_metrics | costs


def check_metric_names(grid: Grid, metrics: Iterable[str]) -> None:
    """No metric may take another figure's column."""
    distances = (_column(level, name) for level in ("outputs", "predictive", "decisions") for name in _OF_A_DISTANCE)
    taken = {*grid.axes, *distances, *_COSTS, "software_nll", "error"}
    for name in metrics:
        columns = {name, *_columns_beside(name)}
        if clashes := columns & taken:
            raise InputError(f"the metric {name!r} would replace the column {min(clashes)!r}; give it another name")
        taken |= columns


def _column(level: str, name: str) -> str:
    return name if level == "outputs" else f"{level}_{name}"


def _columns_beside(metric: str) -> tuple[str, str, str]:
    return f"software_{metric}", f"{metric}_change_low", f"{metric}_change_high"


def _with_lists(settings: Any) -> Any:
    """An axis may be a range or an array too."""
    if isinstance(settings, Mapping):
        return {name: _with_lists(value) for name, value in settings.items()}
    if isinstance(settings, np.ndarray | np.generic):
        return settings.tolist()
    return [*map(_with_lists, settings)] if isinstance(settings, list | range) else settings


def _of_subject(subject: Subject, last: dict[Sampling, Testbench], point: SweepPoint) -> dict[str, Any]:
    """Neighbouring points share the software network's samples, which `last` keeps."""
    if point.sampling not in last:
        last.clear()
        last[point.sampling] = Testbench(subject, point.sampling)
    return figures_at(last[point.sampling], point.device, point.hardware, point.baseline)


def _located(warning: str, where: list[str], points: int) -> str:
    if len(where) == points:
        return warning
    others = f" and {len(where) - 1} more" if len(where) > 1 else ""
    return f"At {where[0]}{others}: {warning}"


def _answers(grid: Grid, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """From the most lenient value to the harshest, the last before one that is not equivalent, or None."""
    if grid.find is None or (asked := grid.asked) is None:
        return []
    others = [name for name in grid.axes if name != asked]
    groups = defaultdict(list)
    for row in rows:
        if is_number(row[asked]):
            groups[repr([row[name] for name in others])].append(row)
    answers, verdict = [], grid.find.verdict
    for group in groups.values():
        group.sort(key=lambda row: row[asked], reverse=grid.find.smallest is not None)
        good = [*itertools.takewhile(lambda row: row.get(verdict) == "equivalent", group)]
        stopped_by = group[len(good)].get(verdict, "failed") if len(good) < len(group) else None
        answer = {"value": good[-1][asked] if good else None, "next": stopped_by}
        answer["next_value"] = group[len(good)][asked] if stopped_by else None
        answers.append({name: group[0][name] for name in others} | answer)
    return answers
