"""The panel on a prediction's energy, area and latency."""

from analogbnn.deployment.cost import MEASURED_OVER_MODELLED_ENERGY, Cost
from analogbnn.report.content import Panel, Table
from analogbnn.report.figures import plural, show, show_si
from crossbar.circuits import digital_energy
from crossbar.constants import OVERRIDES, Constants

ENERGY_NOTE = (
    f"Energy is modelled. Published chips that read whole tiles take a median of {MEASURED_OVER_MODELLED_ENERGY:g} "
    "times what the model gives them, and single ones from 0.09 to 26 times. Use it to compare designs."
)


def show_area(area: float | None) -> str:
    if area is None:
        return "-"
    return f"{area * 1e6:.3g} mm²" if area < 1e-4 else f"{area * 1e6:,.0f} mm²"


def show_cost(name: str, value: float | None) -> str:
    """Of `energy`, `area` or `latency`."""
    return show_area(value) if name == "area" else show_si(value, "J" if name == "energy" else "s")


def cost_panel(cost: Cost, constants: Constants) -> Panel:
    totals = [
        ("energy", show_si(cost.energy, "J"), show_si(cost.digital_energy, "J")),
        ("latency", show_si(cost.latency, "s"), show_si(cost.digital_latency, "s")),
        ("time from read to read", show_si(cost.read_period, "s"), None),
        ("area", show_area(cost.area), None),
        ("TOPS/W", cost.tops_per_watt and f"{cost.tops_per_watt:.3g}", None),
        ("TOPS/mm², at the peak", cost.tops_per_mm2 and f"{cost.tops_per_mm2:.3g}", None),
        ("tiles", cost.tiles, None),
        ("tile reads", cost.tile_reads, None),
        ("digital multiply-adds", cost.digital_layer_macs, cost.digital_macs),
        ("share of the multiply-adds on arrays", f"{cost.analog_share:.1%}", None),
        ("random numbers", None, cost.digital_random_numbers),
    ]
    parts = [
        ("cells", cost.cells, cost.cell_energy, cost.cell_area),
        ("word lines", None, cost.word_line_energy, None),
        ("DAC conversions", cost.dac_conversions, cost.dac_energy, cost.dac_area),
        ("ADC conversions", cost.adc_conversions, cost.adc_energy, cost.adc_area),
        ("static current of the columns", None, cost.static_energy, None),
        ("clock", None, cost.clock_energy, None),
        ("digital sums and rotations", None, cost.sum_energy, cost.sum_area),
        ("digital gains and shifts", cost.gain_operations, cost.gain_energy, None),
        ("layers that stay digital", cost.digital_layer_macs, cost.digital_layer_energy, None),
    ]
    digital_share = ""
    if cost.digital_layer_energy and cost.energy:
        digital_share = f"Layers that stay digital take {cost.digital_layer_energy / cost.energy:.1%} of the energy. "
    text = (
        f"For one prediction of {plural(cost.samples, 'sample')}, as a mean over the test inputs. {digital_share}"
        f"{ENERGY_NOTE} A hardware "
        "file's [cost] table sets the constants below. Layers run one after another. "
        "The digital network has the chip's node, "
        f"and its precision: inputs of {cost.digital_input_bits} bits, and weights of {cost.digital_weight_bits}. "
        f"{'The digital network uses the local reparameterisation. ' * bool(cost.digital_random_numbers)}"
        "Biases, activations, attention's products and moving data are left out on both sides."
    )
    tables = [
        Table(("", "chip", "digital"), totals),
        Table(("", "count", "energy", "area"), [(*row[:2], show_si(row[2], "J"), show_area(row[3])) for row in parts]),
        Table(("constant", "value", "origin"), [_stated(name, constants) for name in _LISTED]),
    ]
    return Panel("Cost", text, tables=tables)


_LISTED = [name for name in Constants.model_fields if name not in ("samples", "overrides")]


def _stated(name: str, constants: Constants) -> tuple[str, str, str]:
    value = getattr(constants, name)
    if name in constants.overrides or value != Constants.model_fields[name].default:
        return name, show(value), "given"
    if name in OVERRIDES and name.startswith("digital"):
        return name, show(digital_energy(name, constants)), "assumed"
    return (name, "-", "from the circuit models") if name in OVERRIDES else (name, show(value), "assumed")
