"""analogbnn export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from analogbnn.cli import options, terminal

# aihwkit can only store a model as a pickle, so its model is written as the few lines that build it.
_AIHWKIT_MODULE = '''"""The chip in chip.h5 as an aihwkit model: from aihwkit_model import model"""

from pathlib import Path

import analogbnn

model = analogbnn.to_aihwkit(analogbnn.load_chip(Path(__file__).with_name("chip.h5")))
'''


def export(
    device: options.Device = "mtj",
    model: options.Model = "digits",
    data: options.Data = None,
    target: options.Target = None,
    task: options.Task = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    split: options.Split = None,
    set: options.Set = None,
    rank: options.Rank = None,
    start: options.Start = None,
    bayesian: options.Bayesian = None,
    analog: options.Analog = None,
    hardware: options.Hardware = None,
    ideal: options.Ideal = False,
    aihwkit: Annotated[bool, Option("--aihwkit", help="Also write the chip as an aihwkit model, and run it.")] = False,
    train_for_device: options.ForDevice = False,
    train_noise: options.TrainNoise = "gaussian",
    recalibrate: options.Recalibrate = False,
    epochs: options.Epochs = None,
    kl_weight: options.KlWeight = None,
    compute: options.Compute = "cpu",
    seed: options.Seed = 0,
    training_seed: options.TrainingSeed = None,
    out: options.Out = Path("results/export"),
) -> None:
    """Write the chip that deploy would make, as conductance maps for each tile."""
    setup = options.setup_from(locals())
    import analogbnn
    from analogbnn.exchange.aihwkit_model import require_aihwkit
    from analogbnn.experiments.bench import Bench
    from analogbnn.experiments.deployment import prepare
    from analogbnn.models import MODELS
    from analogbnn.report.hardware_panels import with_interval
    from analogbnn.report.output import check_writable
    from crossbar import Hardware
    from devices.files import atomic

    check_writable(out)
    if aihwkit:
        require_aihwkit()
        if setup.model.name not in MODELS or set:
            raise ValueError(
                "--aihwkit needs a built-in model with no --set; for your own, call analogbnn.to_aihwkit(chip)"
            )
    with terminal.progress_bars() as progress:
        loaded, _, trained = prepare(setup, progress)
    bench = Bench(trained.network, loaded, setup.sampling)
    chip = bench.program(setup.device, setup.hardware or Hardware.ideal()).cpu()
    if aihwkit:
        found = analogbnn.compare(
            chip, analogbnn.to_aihwkit(chip), bench.examples.inputs[:30], 30, bench.task, seed
        ).outputs
        terminal.out.print(f"The aihwkit model against the chip, on 30 inputs: {found.verdict}, {with_interval(found)}")
    analogbnn.save_chip(
        chip, out / "chip.h5", model_name=setup.model.name if setup.model.name in MODELS and not set else None
    )
    terminal.out.print(f"Conductance maps: {out / 'chip.h5'}", soft_wrap=True)
    if aihwkit:
        with atomic(out / "aihwkit_model.py") as draft:
            draft.write_text(_AIHWKIT_MODULE, encoding="utf-8")
        terminal.out.print(f"aihwkit model: {out / 'aihwkit_model.py'}", soft_wrap=True)
