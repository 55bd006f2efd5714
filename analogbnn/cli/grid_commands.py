"""analogbnn stress and analogbnn sweep"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from analogbnn.cli import options, terminal


def stress(
    context: Context,
    shape: Annotated[
        list[str] | None, Option(help="A shape, a card, or scipy.NAME:ARGS. Repeat it for several.")
    ] = None,
    width: Annotated[list[int] | None, Option(help="Units in a hidden layer. By default 1, 4, 16 and 64.")] = None,
    depth: Annotated[list[int] | None, Option(help="Hidden layers. By default 1 and 4.")] = None,
    seeds: Annotated[int | None, Option(help="Networks of each size. By default 5, or 1 with --model.")] = None,
    full: Annotated[
        bool, Option("--full", help="Heavy tails at depths 1 and 16 and widths 16 to 128, on 20 seeds.")
    ] = False,
    activation: Annotated[str, Option(help="elu or relu.")] = "elu",
    target: Annotated[str, Option(help="The shape of the distribution that the networks learn.")] = "gaussian",
    model: Annotated[str | None, Option(help="Swap shapes under this model, in place of the small networks.")] = None,
    data: options.Data = None,
    epochs: options.Epochs = None,
    inputs: Annotated[int, Option(help="Test inputs.")] = 100,
    samples: Annotated[int | None, Option(help="Samples for each input. By default, enough for the tails.")] = None,
    scheduler: options.Scheduler = None,
    workers: options.WorkerCount = None,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    out: options.Out = Path("results/stress"),
    debug: options.Debug = False,
) -> None:
    """Find out when the shape of the noise matters. A rerun into the same folder does only what is missing."""
    import devices
    from analogbnn.report.result_folder import REPORT, check_destination
    from analogbnn.studies.grids.runner import Workers
    from analogbnn.zoo.stress_grid import FULL_GRID, USUAL_GRID, Networks, Stress, run_stress
    from devices.errors import InputError

    if model and (width or depth or full):
        raise InputError("--model has its own size, so it cannot go with --width, --depth or --full")
    networks = {
        "model": model,
        "data": data and data.resolve(),
        "activation": activation,
        "target": devices.load(target).shape,
    }
    grid = FULL_GRID if full else USUAL_GRID
    settings = Stress(
        networks=Networks.model_validate(networks | {"epochs": epochs, "inputs": inputs, "samples": samples}),
        devices=tuple(map(devices.load, dict.fromkeys(shape or grid.shapes))),
        widths=tuple(width or grid.widths),
        depths=tuple(depth or grid.depths),
        seeds=(1 if model else grid.seeds) if seeds is None else seeds,
        seed=seed,
    )
    check_destination(out, [*REPORT, "results.csv"], [data, target, *(shape or ())])
    with terminal.progress_bars() as progress:
        result = run_stress(settings, out / "points", Workers(scheduler=scheduler, workers=workers), progress)
    terminal.publish(result, out, context)


def sweep(
    context: Context,
    file: Annotated[Path, Argument(help="A TOML file of settings, in which every list is an axis.")],
    scheduler: options.Scheduler = None,
    workers: options.WorkerCount = None,
    out: options.Out = Path("results/sweep"),
    debug: options.Debug = False,
) -> None:
    """Deploy on a grid of settings. A rerun into the same folder does only what is missing."""
    from analogbnn.exchange.sweep_file import read_grid, sweep_models
    from analogbnn.report.result_folder import REPORT, check_destination
    from analogbnn.studies.grids.runner import Workers

    grid = read_grid(file)
    check_destination(out, [*REPORT, "results.csv"], [file, grid.fixed.get("data"), *grid.axes.get("data", ())])
    with terminal.progress_bars() as progress:
        result = sweep_models(grid, out / "points", Workers(scheduler=scheduler, workers=workers), progress)
    terminal.publish(result, out, context)
