"""analogbnn export"""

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
    from analogbnn.display.distances import with_interval
    from analogbnn.exchange.aihwkit_model import check_exportable
    from analogbnn.exchange.export import exported
    from analogbnn.report.destination import EXPORTED, REPORT, check_destination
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
