"""The commands for device cards: fit and devices."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from analogbnn.cli import terminal
from analogbnn.cli.options import Debug, Out, Text, Texts
from analogbnn.display.content import Table


def fit(
    context: Context,
    files: Annotated[list[Path], Argument(help="Text, Excel, HDF5, NumPy, MATLAB or LabVIEW files.")],
    value: Annotated[Texts, Option(help="The readings' column, by name or number from 1; or all.")] = None,
    state: Annotated[Text, Option(help="The column of states or control settings; or none.")] = None,
    cell: Annotated[Text, Option(help="The column that names the cell, or several as Row,Col; or none.")] = None,
    time: Annotated[Text, Option(help="The column of times; or none.")] = None,
    counts: Annotated[Text, Option(help="A histogram's column of counts; or none.")] = None,
    unit: Annotated[Text, Option(help="The readings' unit, such as uS, kohm or nA.")] = None,
    read_voltage: Annotated[float | None, Option(help="In volts, for readings of current.")] = None,
    interval: Annotated[float | None, Option(help="Seconds between reads, if no column gives them.")] = None,
    rows: Annotated[bool, Option("--rows", help="Each row is a trace.")] = False,
    skip_columns: Annotated[int | None, Option(help="Leading columns that hold no readings.")] = None,
    decimal: Annotated[Text, Option(help="The decimal mark, . or , if the file leaves it open.")] = None,
    sheet: Annotated[Text, Option(help="One sheet of a workbook, or one group of an HDF5 file.")] = None,
    kind: Annotated[
        str, Option(help="What was measured: read-noise, programming, relaxation, pulse-ramp, iv-sweep or products.")
    ] = "read-noise",
    targets: Annotated[
        Texts,
        Option(help="The file or column of targets, or a window's two columns as 3,4; for products, of ideal outputs."),
    ] = None,
    cell_output: Annotated[
        float | None, Option(help="For products: the ideal output of one cell at full conductance and full input.")
    ] = None,
    age: Annotated[Texts, Option(help="For relaxation: each file's age, as 0, 3600 or 24h. Once for each.")] = None,
    temperature: Annotated[
        list[float] | None, Option(help="For relaxation: in degrees Celsius. Once, or once for each file.")
    ] = None,
    bias_current: Annotated[float | None, Option(help="In amperes, for readings of the volts on a cell.")] = None,
    series_resistance: Annotated[
        float | None, Option(help="In ohms, for readings of volts in a divider that --read-voltage drives.")
    ] = None,
    across: Annotated[Text, Option(help="Where in that divider the volts were read: cell or resistor.")] = None,
    gain: Annotated[
        float | None, Option(help="An amplifier's gain in V/A; or in V/V, with a bias current or a series resistor.")
    ] = None,
    card: Annotated[Text, Option(help="A card or a built-in device to add the result to.")] = None,
    family: Annotated[Text, Option(help="A family to use in place of the best.")] = None,
    detrend: Annotated[str, Option(help="Remove drift and jumps: auto (if there are any), always or none.")] = "auto",
    window: Annotated[int | None, Option(help="Reads beyond which a change is drift or a jump, not noise.")] = None,
    settle: Annotated[int, Option(help="Reads to drop from the start of each trace.")] = 0,
    cell_kind: Annotated[Text, Option(help="tunable or intrinsic, in place of what the states suggest.")] = None,
    std_curve: Annotated[
        bool, Option("--std-curve", help="Let the std follow conductance, on one cell a state.")
    ] = False,
    levels: Annotated[int | None, Option(help="How many conductances a device can be set to, if you know.")] = None,
    origin: Annotated[str, Option(help="measured, or simulated, published or assumed.")] = "measured",
    name: Annotated[Text, Option(help="The card's name.")] = None,
    seed: Annotated[int, Option(help="Seeds the bootstrap.")] = 0,
    out: Out = Path("results/fit"),
    debug: Debug = False,
) -> None:
    """Fit a device card to measurements, or a hardware file to a chip's outputs."""
    given: dict[str, Any] = locals().copy()
    import devices
    from analogbnn.report.result_folder import REPORT, check_destination
    from devices.fitting.candidates import Options
    from devices.fitting.fitting import fit_any
    from devices.reading.measurement_files import read_measurements
    from devices.reading.table import Layout
    from devices.reading.units import in_seconds

    given |= {"value": value or (), "name": name or (None if card else files[0].name.partition(".")[0])}
    options = Options.among(given)
    layout = Layout.among(given | {"age": [*map(in_seconds, age or ())]})
    made = "hardware.toml" if options.kind == "products" else "device.json"
    base = devices.load(card) if card else None
    check_destination(out, [*REPORT, made], [*files, *layout.targets, card])
    measurements = read_measurements(files, layout)
    for line in measurements.taken[:10]:
        terminal.out.print(line)
    terminal.publish(fit_any(measurements, options, base), out, context)
    terminal.out.print(f"{'Hardware' if options.kind == 'products' else 'Card'}: {out / made}", soft_wrap=True)


def devices(
    name: Annotated[str | None, Argument(help="A built-in device, a card's path, or a shape.")] = None,
    template: Annotated[
        Path | None, Option(help="Write a commented card to this TOML file, to type a paper's figures into.")
    ] = None,
    debug: Debug = False,
) -> None:
    """List the built-in devices and shapes, or show one card."""
    from analogbnn.report.device_panel import device_panel
    from devices.cards.library import built_in, load
    from devices.shapes.families import FAMILIES, usage

    if template:
        _write_template(template, name)
        return
    if name is None:
        cards = [load(each) for each in built_in()]
        rows = [(card.name, card.kind, ", ".join(sorted(card.origins)), card.description) for card in cards]
        terminal.print_table(Table(("device", "kind", "origins", "description"), rows))
        terminal.out.print(f"Bare shapes, which have no limits: {'  '.join(map(usage, FAMILIES))}")
        return
    card = load(name)
    panel = device_panel(card)
    terminal.out.print(f"{card.name}: {panel.text}")
    terminal.print_table(panel.tables[0])
    for source in dict.fromkeys(source for section in card.sections.values() for source in section.sources):
        terminal.out.print(f"Fitted from {source.name}, sha256 {source.sha256}", soft_wrap=True)


def _write_template(path: Path, name: str | None) -> None:
    from devices.cards.library import FOLDER
    from devices.errors import InputError
    from devices.files import write_whole

    if name is not None or path.suffix.lower() != ".toml":
        raise InputError("--template takes the path of a new .toml file, and no device")
    if path.exists():
        raise InputError(f"{path}: it exists already, and is left as it is")
    write_whole({path: (FOLDER / "template.toml").read_bytes()})
    terminal.out.print(f"Card: {path}", soft_wrap=True)
