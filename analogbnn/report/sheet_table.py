"""The specification sheet of `solve`, and what it says of the device."""

from analogbnn.display.content import Table
from analogbnn.display.figures import show_si
from analogbnn.display.labels import non_ideality
from analogbnn.studies.solving.limits import share_of_chips
from analogbnn.studies.solving.sheet import CORRELATION_TIME
from analogbnn.studies.solving.solution import SheetRow, Solution
from crossbar.nonidealities import BY_NAME
from crossbar.nonidealities.drift import YEAR


def about_the_device(result: Solution) -> str:
    missed = [each for each in result.specification if each.enough is False]
    if not missed:
        meets = "The device meets each limit for which it has a figure"
        return f"{meets}." if result.hardware else f"{meets}, but those leave out the converters."
    names = ", ".join(f"{each.quantity}{_by_how_much(each)}" for each in missed)
    text = f"{'The' if result.for_design else 'With one cell a weight, the'} device misses: {names}."
    short = {each.quantity for each in missed}
    if result.hardware and short - {CORRELATION_TIME, "drift"}:
        text += " The design was simulated with the device as it is, and needs no better one."
    if "drift" in short and result.hardware and not result.hardware.age:
        text += " The design is for a new chip; give an `age` for an old one."
    if result.hardware and CORRELATION_TIME in short:
        waits = "The chip waits between reads for independent noise."
        text += f" {'Its samples are correlated, and so worth less.' if result.given.read_interval else waits}"
    return text


def about_the_change(result: Solution) -> str | None:
    if not result.change:
        return None

    def described(cause: str, unit: str, has: float | None, needs: float | None) -> str:
        if has is None or needs is None or not (quantity := BY_NAME[cause].quantity):
            return f"no {non_ideality(cause)}" if BY_NAME[cause].quantity else BY_NAME[cause].remedy
        return f"{quantity.name} from {_figure(has, unit)} to {_figure(needs, unit)}"

    changes = ", and ".join(described(**each) for each in result.change["changes"])
    verdict = result.change["confirmation"]["verdict"]
    if verdict == "different":
        return f"No small change to the device is enough: even with {changes}, no circuit passes."
    energy = show_si(result.change["confirmation"]["cost"]["energy"], "J")
    return f"The least change to the device: {changes}. With it, a design of {energy} is {verdict} in simulation."


def about_the_sheet(result: Solution) -> str:
    confirmation = result.for_design or result.together
    circuit = "one slice, no spares and perfect converters"
    if result.for_design:
        circuit = "the recommended design, which is the cheapest and so leaves the device little room"
    together = {
        "equivalent": "One chip with all the limits together was confirmed by simulation",
        "inconclusive": "The simulation of one chip with all the limits together is inconclusive",
        "different": "Each holds alone, but no set of limits was confirmed together",
    }[confirmation["verdict"]]
    if left_out := confirmation["left_out"]:
        together += f", but without {' or '.join(left_out)}, which would take too long for this chip"
    return (
        f"The limits are the tile model's, for {circuit}. They "
        f"are set for {share_of_chips(result.goal):.0%} of chips. {together}. "
        f"Drift is the rms change over {_life(result)}, which `age` and `temperature` set. The correlation time's "
        "limit is a third of the time between reads, and the device's is a third of its wait for independent noise."
    )


def _life(result: Solution) -> str:
    if result.life == YEAR:
        life = "a year"
    else:
        life = f"{result.life / YEAR:.3g} years" if result.life > YEAR else show_si(result.life, "s")
    return life if result.temperature is None else f"{life} at {result.temperature:g} °C"


def sheet_table(result: Solution, units: bool) -> Table:
    def row(each: SheetRow) -> list[str]:
        has = "some" if not each.bound else "not stated" if each.has is None else _figure(each.has, each.unit)
        enough = {True: "yes", False: f"no{_by_how_much(each, ',')}", None: "-"}[each.enough]
        name = f"drift in {_life(result)}" if each.quantity == "drift" else each.quantity
        if units:
            return [name, _needs(each), has, enough, each.unit if each.unit != "seconds" else ""]
        return [name + " / range" * (each.unit == "of the range"), _needs(each), has, enough]

    header = ["Specification sheet" if units else "", "needs", "device has", "enough", *["measured in"] * units]
    return Table(header, [*map(row, result.specification)])


def _needs(row: SheetRow) -> str:
    if not row.bound:
        return "-"
    if row.limit is None:
        return "none passes"
    if row.is_free:
        return "any" if row.quantity == CORRELATION_TIME else "any tried"
    return f"{'≥' if row.bound == 'at least' else '≤'} {_figure(row.limit, row.unit)}"


def _by_how_much(row: SheetRow, before: str = "") -> str:
    return f"{before} by {_times(row.factor)}" if row.factor else ""


def _figure(value: float, unit: str) -> str:
    if unit == "seconds":
        return show_si(float(f"{value:.2g}"), "s").replace(".00", "")
    rounded = value if unit == "levels" else float(f"{value:.2g}")
    if unit.startswith("of the"):
        return f"{100 * rounded:.10f}".rstrip("0").rstrip(".") + "%"
    return f"{rounded:g}{' Ω' * unit.startswith('ohms')}"


def _times(factor: float | None) -> str:
    return f"{float(f'{factor:.2g}'):,.{1 if factor and factor < 9.95 else 0}f}x"
