"""analogbnn devices"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from analogbnn.cli import terminal
from analogbnn.cli.options import Debug
from analogbnn.display.content import Table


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
