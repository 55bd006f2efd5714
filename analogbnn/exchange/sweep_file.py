"""A sweep's TOML file, whose points may each have their own model and training."""

import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import devices
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.digests import digest
from analogbnn.progress import Progress
from analogbnn.studies.grids.grid import Grid, grid_of
from analogbnn.studies.grids.runner import Workers
from analogbnn.studies.grids.sweep import Sweep, check_metric_names, figures_at, run_sweep
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.catalogue import content_of, find_model
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.own.users_code import named_metrics
from analogbnn.zoo.trained_models import check_run, trained_subject
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.hardware import read_toml
from crossbar.programming.spec import Spec
from devices import Device
from devices.errors import InputError, mistakes_in
from devices.settings import Settings, unknown

_DEFAULTS = {"model": "digits", "device": "mtj"}
_TRAINING = ["epochs", "kl_weight", "training_seed", "train_for_device", "train_noise"]
_TOP = [*_DEFAULTS, *Options.model_fields, *Sampling.model_fields, *_TRAINING, "metric"]
_TABLES = ("hardware", "card", "find")


class DeviceTraining(Settings):
    train_for_device: bool = False
    train_noise: Literal["gaussian", "device"] = "gaussian"


class ModelPoint(Settings):
    """`content` stands for the model's data and code, and `metrics_content` for the metrics', so that
    no stored point outlives them."""

    model: str
    content: str
    options: Options
    training: Training
    for_device: DeviceTraining
    sampling: Sampling
    device: Device
    hardware: Hardware
    baseline: tuple[Device, Hardware] | None
    metrics: tuple[str, ...]
    metrics_content: str


def read_grid(path: Path) -> Grid:
    with mistakes_in(f"{path}: not a usable sweep file"):
        content = _DEFAULTS | read_toml(path)
        folder = path.parent
        for key, value in content.items():
            if key not in (*_TOP, *_TABLES):
                raise InputError(unknown("setting", key, [*_TOP, *_TABLES]) + "; hardware settings go under [hardware]")
            if isinstance(value, dict) != (key in _TABLES):
                raise InputError(f"{key} must {'' if key in _TABLES else 'not '}be a table")
        places = {"data": _path_in, "calibration": _path_in, "posterior": _beside, "model": _model_beside}
        for key in places.keys() & content.keys():
            content[key] = _each_text(partial(places[key], folder), content[key])
        if "metric" in content:  # one text, since a list would be an axis
            names = content["metric"] if isinstance(content["metric"], list) else [content["metric"]]
            content["metric"] = "\n".join(_model_beside(folder, str(name)) for name in names)
        grid = grid_of(content, lambda name: devices.load(_beside(folder, name)))
        check_metric_names(grid, named_metrics(content.get("metric", "").splitlines()))
        first = {name: grid.axes[name][0] for name in ("data", "target") if name in grid.axes}
        _defaults.cache_clear()  # a model's file may have changed
        for name in grid.axes.get("model", [content["model"]]):
            _defaults(str(name), Options.among(grid.fixed | first))
        return grid


def sweep_models(grid: Grid, folder: Path, workers: Workers, progress: Progress) -> Sweep:
    return run_sweep(grid, partial(model_point, grid, cache(content_of)), _try_chip, folder, workers, progress)


def model_point(grid: Grid, content: Callable[[str, Options], str], settings: dict[str, Any]) -> ModelPoint:
    device, hardware = grid.chip(settings)
    model = str(settings["model"])
    options = Options.among(settings)
    metrics = tuple(settings.get("metric", "").splitlines())
    return ModelPoint(
        model=model,
        metrics=metrics,
        content=content(model, options.replace(rank=None, start=None)),
        metrics_content=digest([named_metrics(metrics)]) or uuid.uuid4().hex,
        options=options,
        training=_defaults(model, options).training_with(settings),
        for_device=DeviceTraining.among(settings),
        sampling=_defaults(model, options).sampling_with(settings),
        device=device,
        hardware=hardware,
        baseline=grid.baseline(settings),
    )


def _try_chip(point: ModelPoint) -> dict[str, Any]:
    spec = check_setup(point.device, point.hardware, point.sampling.engine)
    noise = point.device if point.for_device.train_noise == "device" else None
    within = spec if point.for_device.train_for_device else None
    check_run(*_loaded(point.model, point.options, point.content), point.sampling, [spec])
    bench = _bench(
        point.sampling,
        point.metrics,
        point.metrics_content,
        point.model,
        point.options,
        point.content,
        point.training,
        noise,
        within,
    )
    return figures_at(bench, point.device, point.hardware, point.baseline)


@lru_cache(maxsize=1)
def _loaded(name: str, options: Options, content: str) -> tuple[Model, Problem]:
    """A Dask worker outlives a sweep, so what it keeps goes by the `content` too."""
    model = find_model(name, options)
    return model, model.load(options.data)


@lru_cache(maxsize=2)
def subject_named(
    name: str, options: Options, content: str, training: Training, noise: Device | None, within: Spec | None
) -> Subject:
    """From settings that can be sent to another process."""
    return trained_subject(*_loaded(name, options, content), training, noise=noise, within=within)


@lru_cache(maxsize=2)
def _bench(sampling: Sampling, metrics: tuple[str, ...], metrics_content: str, *subject: Any) -> Testbench:
    """Neighbouring points share the software network's samples."""
    return Testbench(replace(subject_named(*subject), metrics=named_metrics(metrics)), sampling)


@lru_cache(maxsize=2)
def _defaults(model: str, options: Options) -> Model:
    return find_model(model, options.replace(rank=None, start=None))


def _beside(folder: Path, name: str) -> str:
    """The path of the file of that name beside the sweep's, if there is one."""
    # Path.is_file raises for a text that is too long to be a file's name, as a mixture's may be.
    return str(folder / name) if os.path.isfile(folder / name) else name  # noqa: PTH113


def _model_beside(folder: Path, name: str) -> str:
    file, _, function = name.rpartition(":")
    return f"{_beside(folder, file)}:{function}" if file.endswith(".py") else name


def _path_in(folder: Path, name: str) -> str:
    if "\0" in name:
        raise InputError(f"{name!r} is no path")
    return str((folder / name).resolve())


def _each_text(change: Callable[[str], str], setting: Any) -> Any:
    """Of a setting, or of an axis. Other values are refused where they are used."""
    if isinstance(setting, list):
        return [_each_text(change, each) for each in setting]
    return change(setting) if isinstance(setting, str) else setting
