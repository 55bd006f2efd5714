"""analogbnn solve"""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from analogbnn.cli import options, terminal


@options.with_chip_options
def solve(
    context: Context,
    minimise: Annotated[str, Option("--minimise", "--minimize", help="energy, area or latency.")] = "energy",
    level: Annotated[
        str, Option("--for", help="The verdict that must hold: outputs, predictive or decisions.")
    ] = "outputs",
    chip_yield: Annotated[
        options.Text, Option("--yield", help="The share of chips on which it must hold, such as 0.9.", metavar="SHARE")
    ] = None,
    keep: Annotated[
        options.Texts,
        Option(
            help="Do not search this: adc_bits, dac_bits, slices, tiles, input_scaling, copies or samples. Repeatable."
        ),
    ] = None,
    engine: options.Engine = "exact",
    samples: options.Samples = None,
    inputs: options.Inputs = 250,
    budget: Annotated[bool, Option("--budget", help="Rank the non-idealities of the design.")] = False,
    full: options.Full = False,
    chips: Annotated[int, Option(help="Confirm on at least this many chips, where chips differ.")] = 1,
    scheduler: options.Scheduler = None,
    workers: options.WorkerCount = None,
    out: options.Out = Path("results/solve"),
    debug: options.Debug = False,
    **shared: Any,
) -> None:
    """Find the specification that a device must meet, and the cheapest circuit that keeps the network.

    A rerun into the same folder does only what is missing.
    """
    given = options.with_model_defaults(locals() | shared, context)
    from analogbnn.cli.chip_run import ChipRun
    from analogbnn.report.destination import DESIGNS, REPORT, check_destination
    from analogbnn.studies.grids.runner import Workers
    from analogbnn.studies.solving.goal import Goal
    from analogbnn.studies.solving.solve import check_solve, run_solve
    from devices.errors import InputError

    if given["ideal"]:
        raise InputError("--ideal leaves out all hardware, so there is no circuit to search")
    goal = Goal.among(given)
    run = ChipRun(given)
    pool = Workers(scheduler=scheduler, workers=workers if run.place == "cpu" else 1)
    folders = [out / f"device-{k + 1}" for k in range(len(run.cards))] if len(run.cards) > 1 else [out]
    assert run.hardware is not None
    for card, folder in zip(run.cards, folders, strict=True):
        check_solve(card, run.hardware, run.sampling, goal)
        check_destination(folder, [*REPORT, *DESIGNS], run.inputs)
    with terminal.progress_bars() as progress:
        found = [
            run_solve(
                bench.subject,
                run.rebuilder(card),
                card,
                run.hardware,
                run.sampling,
                goal,
                folder / "points",
                pool,
                progress,
            )
            for (bench, card), folder in zip(
                run.benches(progress, "Each of the few confirmations"), folders, strict=True
            )
        ]
    for result, folder, name in zip(found, folders, dict.fromkeys(given["device"]), strict=True):
        terminal.publish(result, folder, context, {"device": name} if len(found) > 1 else {})
