"""The commands that put a network on a chip: deploy, solve and export."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from analogbnn.cli import options, terminal
from analogbnn.zoo import MODELS

# aihwkit can only store a model as a pickle, so its model is written as the few lines that build it.
_AIHWKIT_MODULE = b'''"""The chip in chip.h5 as an aihwkit model: from aihwkit_model import model"""

from pathlib import Path

import analogbnn

model = analogbnn.to_aihwkit(analogbnn.load_chip(Path(__file__).with_name("chip.h5")))
'''


@options.with_chip_options
def deploy(
    context: Context,
    level: Annotated[
        options.Text, Option("--for", help="The verdict that counts: outputs, predictive or decisions.")
    ] = None,
    tolerance: Annotated[
        options.Texts, Option(help="The change allowed in a score, as accuracy=1% or mae=0.1. Repeatable.")
    ] = None,
    engine: options.Engine = "exact",
    samples: options.Samples = None,
    inputs: options.Inputs = 250,
    budget: Annotated[
        bool, Option("--budget", help="Check the error budget by simulating each non-ideality and layer.")
    ] = False,
    full: options.Full = False,
    chips: Annotated[int, Option(help="Program this many chips, for their spread and yield.")] = 1,
    chip: options.StoredChip = None,
    measured: options.Measured = None,
    metric: Annotated[
        options.Texts, Option(help="A further score: MODULE:FUNCTION of (outputs, targets). Repeatable.")
    ] = None,
    out: options.Out = Path("results/deploy"),
    debug: options.Debug = False,
    **shared: Any,
) -> None:
    """Put a Bayesian network on simulated arrays, and compare it with the network in software."""
    given = options.with_model_defaults(locals() | shared, context)
    from analogbnn.cli.chip_run import ChipRun
    from analogbnn.report.result_folder import REPORT, check_destination
    from analogbnn.studies.results import DeviceStudies
    from analogbnn.studies.study_run import run_study

    run = ChipRun(given, options.typed(context), follows_a_life=True)
    check_destination(out, [*REPORT, "samples.h5"], run.inputs)
    with terminal.progress_bars() as progress:
        found = tuple(run_study(bench, card, run.hardware, run.analyses) for bench, card in run.benches(progress))
    terminal.publish(DeviceStudies(found) if len(found) > 1 else found[0], out, context)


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
        Option(help="Do not search this, such as adc_bits, slices, tiles, spares, copies or samples. Repeatable."),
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
    from analogbnn.report.result_folder import DESIGNS, REPORT, check_destination
    from analogbnn.studies.grids.runner import Workers
    from analogbnn.studies.solving.goal import Goal
    from analogbnn.studies.solving.solve import check_solve, run_solve
    from devices.errors import InputError

    if given["ideal"]:
        raise InputError("--ideal leaves out all hardware, so there is no circuit to search")
    goal = Goal.among(given)
    run = ChipRun(given, options.typed(context))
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


@options.with_chip_options
def export(
    context: Context,
    chip: options.StoredChip = None,
    measured: options.Measured = None,
    aihwkit: Annotated[bool, Option("--aihwkit", help="Also write the chip as an aihwkit model, and run it.")] = False,
    out: options.Out = Path("results/export"),
    debug: options.Debug = False,
    **shared: Any,
) -> None:
    """Write all that it takes to program and check the chip that deploy would make."""
    import analogbnn
    from analogbnn.cli.chip_run import ChipRun
    from analogbnn.display.figures import with_interval
    from analogbnn.exchange.aihwkit_model import check_exportable
    from analogbnn.exchange.export import exported
    from analogbnn.report.result_folder import EXPORTED, REPORT, check_destination
    from crossbar import Hardware
    from crossbar.programming.spec import specify
    from devices.errors import InputError
    from devices.extras import require

    run = ChipRun(shared | {"chip": chip, "measured": measured}, options.typed(context))
    check_destination(out, [*REPORT, *EXPORTED, *["aihwkit_model.py"] * aihwkit], run.inputs)
    if len(run.cards) > 1:
        raise InputError("export writes one chip, so it takes one --device")
    built_in = run.model.name if run.model.name in MODELS.keys() - {"csv"} else ""
    if aihwkit:
        require("aihwkit", "--aihwkit")
        check_exportable(specify(run.cards[0], run.hardware or Hardware.ideal()))
        if not built_in:
            raise InputError("--aihwkit needs a built-in model; for your own, call analogbnn.to_aihwkit(chip)")
    with terminal.progress_bars() as progress:
        ((bench, card),) = run.benches(progress)
    program = bench.program if run.hardware else bench.plain_chip
    programmed = program(card, run.hardware or Hardware.ideal()).cpu()
    result = exported(programmed, bench.examples, built_in, shared["set"] or ())
    if aihwkit:
        theirs = analogbnn.to_aihwkit(programmed)
        inputs = next(bench.examples.parts())[:30]
        found = analogbnn.compare(programmed, theirs, inputs, 30, bench.task, run.sampling.seed).outputs
        terminal.out.print(f"The aihwkit model against the chip, on 30 inputs: {found.verdict}, {with_interval(found)}")
        result.files["aihwkit_model.py"] = _AIHWKIT_MODULE
    terminal.publish(result, out, context)
