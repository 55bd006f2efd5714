"""analogbnn deploy"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from analogbnn.cli import options, terminal


def deploy(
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
    engine: options.Engine = "exact",
    samples: Annotated[int, Option(help="Samples for each input, for the distances.")] = 100,
    inputs: Annotated[int, Option(help="Test inputs for the distances. Scores use the whole test set.")] = 250,
    budget: Annotated[bool, Option("--budget", help="Rank the effects and the layers by the harm they do.")] = False,
    chips: Annotated[int, Option(help="Program this many chips, for their spread and yield.")] = 1,
    train_for_device: options.ForDevice = False,
    train_noise: options.TrainNoise = "gaussian",
    recalibrate: options.Recalibrate = False,
    epochs: options.Epochs = None,
    kl_weight: options.KlWeight = None,
    compute: options.Compute = "cpu",
    seed: options.Seed = 0,
    training_seed: options.TrainingSeed = None,
    out: options.Out = Path("results/deploy"),
) -> None:
    """Put a Bayesian network on simulated arrays, and compare it with the network in software."""
    setup = options.setup_from(locals())
    from analogbnn.experiments.deployment import run_deployment
    from analogbnn.report.deployment_files import deployment_summary, write_samples
    from analogbnn.report.deployment_page import deployment_page, short_table
    from analogbnn.report.output import check_writable, write_results

    check_writable(out)
    with terminal.progress_bars() as progress:
        result = run_deployment(setup, progress)
    page = deployment_page(result)
    write_results(out, page, deployment_summary(result), {"samples.h5": partial(write_samples, result)})
    terminal.print_result(page, short_table(result), out)
