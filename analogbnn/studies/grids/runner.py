"""Running points here or on Dask, so that finished ones survive a kill and a failed one stops no other."""

import json
import logging
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, field_validator
from threadpoolctl import threadpool_limits

from analogbnn.cache import file_key
from analogbnn.progress import Progress, silent
from analogbnn.studies.grids.workers import Outcome, in_processes, on_dask
from devices.errors import MISTAKES, InputError, explain
from devices.extras import require
from devices.files import write_whole
from devices.settings import Settings

MAX_POINTS = 10_000
_ONE_AT_A_TIME = threading.Lock()  # a point sets torch's threads and borrows its generator


class Workers(Settings):
    """`scheduler` is a Dask address. Without one, `workers` processes run here; by default one a core, up to 8."""

    scheduler: str | None = None
    workers: int | None = Field(default=None, ge=1, le=1024)

    @field_validator("scheduler")
    @classmethod
    def _has_dask(cls, address: str | None) -> str | None:
        if address:
            require("dask", "`scheduler`")
        return address

    @property
    def processes(self) -> int:
        return self.workers or min(torch.get_num_threads(), 8)


def check_grid(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"the grid has {points:,} points, and the limit is {MAX_POINTS:,}; list fewer values")


def run_points(
    work: Callable[[Any], Any],
    points: Sequence[Settings],
    folder: Path | None,
    workers: Workers,
    progress: Progress = silent,
) -> list[Outcome]:
    """`work(point)` must give plain JSON values. A point that fails is not stored, so the next run tries it again."""
    paths = [_place(folder, point.model_dump_json()) for point in points]
    done = {}
    for path in paths if folder else ():
        if outcome := _stored(path):
            done[path] = outcome
    pending = {
        path: partial(attempt, work, point) for path, point in zip(paths, points, strict=True) if path not in done
    }
    label = f"Points ({len(pending)} to run, {len(done)} done already)"
    total = len(done) + len(pending)
    progress(label, len(done), total)
    count = min(workers.processes, len(pending))
    if workers.scheduler and pending:
        finished = on_dask(pending, workers.scheduler)
    else:
        finished = in_processes(pending, count) if count > 1 else ((path, job()) for path, job in pending.items())
    with closing(finished):
        for path, outcome in finished:
            if "traceback" in outcome:
                logging.getLogger("analogbnn").debug(outcome["traceback"])
            if folder and "result" in outcome:
                _store(path, outcome)
            done[path] = outcome
            progress(label, len(done), total)
    return [done[path] for path in paths]


def remembered(folder: Path | None, name: str, work: Callable[[], Any]) -> Any:
    """A step within a long point, stored as a point is. `name` must say all that it depends on."""
    if folder is None:
        return work()
    if (outcome := _stored(path := _place(folder, name))) is None:
        _store(path, outcome := {"result": work(), "warnings": []})
    return outcome["result"]


def attempt(work: Callable[[Any], Any], point: Settings) -> Outcome:
    """On one thread, unless the work sets more, so that sums are taken in the same order wherever the point runs. The
    threads of scipy's BLAS would also spin on the other workers' cores."""
    with _ONE_AT_A_TIME, threadpool_limits(1, "blas"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            outcome = {"result": work(point)}
        except MISTAKES as error:
            outcome = {"error": explain(error)}
        except Exception as error:
            outcome = {"error": f"unexpected {type(error).__name__}: {error}", "traceback": traceback.format_exc()}
        finally:
            torch.set_num_threads(threads)
    return outcome | {"warnings": sorted({str(each.message) for each in caught if each.category is UserWarning})}


def check_any_finished(outcomes: Sequence[Outcome], preamble: str = "every point failed; the first because ") -> None:
    if all("error" in outcome for outcome in outcomes):
        message = f"{preamble}{outcomes[0]['error']}"
        if "traceback" not in outcomes[0]:
            raise InputError(message)
        error = RuntimeError(message)
        error.add_note(outcomes[0]["traceback"])
        raise error


def _place(folder: Path | None, name: str) -> Path:
    return Path(folder or "", f"{file_key(name)}.json")


def _store(path: Path, outcome: Outcome) -> None:
    write_whole({path: json.dumps({"format": "analogbnn-point", **outcome}).encode()})


def _stored(path: Path) -> Outcome | None:
    try:
        stored = json.loads(path.read_bytes())
        return {"result": stored["result"], "warnings": stored["warnings"]}
    except (OSError, ValueError, KeyError, TypeError):
        return None
