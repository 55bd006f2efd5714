"""analogbnn deploy"""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from analogbnn.cli import options, terminal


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
    from analogbnn.report.destination import REPORT, check_destination
    from analogbnn.studies.results import DeviceStudies
    from analogbnn.studies.study_run import run_study

    run = ChipRun(given, options.typed(context), follows_a_life=True)
    check_destination(out, [*REPORT, "samples.h5"], run.inputs)
    with terminal.progress_bars() as progress:
        found = tuple(run_study(bench, card, run.hardware, run.analyses) for bench, card in run.benches(progress))
    terminal.publish(DeviceStudies(found) if len(found) > 1 else found[0], out, context)
