"""Whether programmed copies would keep the uncertainty that a chip's read noise loses."""

import warnings
from dataclasses import dataclass

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.analyses.shifted_inputs import SHIFTED, shifted_examples
from analogbnn.comparing.comparison import Reference
from analogbnn.comparing.testbench import Testbench
from analogbnn.display.prose import Prose
from analogbnn.nn.examples import Data
from crossbar import Hardware
from devices.errors import InputError

USUAL_COPIES = 32
KEPT = 0.8, 1.25  # the shares of the epistemic uncertainty that count as kept


@dataclass(frozen=True)
class WithCopies:
    """Of the same circuit, mapped anew, and simulated with one sample from each copy, on inputs of the kind
    on which the chip loses its uncertainty."""

    copies: int
    uncertainty_kept: float
    distance: float
    energy: float | None
    area: float | None

    @property
    def keeps_it(self) -> bool:
        return KEPT[0] <= self.uncertainty_kept <= KEPT[1]


def in_copies(hardware: Hardware, count: int) -> Hardware:
    """Without the settings that only a chip which samples by its read noise has."""
    layers = {name: {k: v for k, v in own.items() if k != "reads"} for name, own in hardware.layers.items()}
    of_read_noise = {"reads": "auto", "read_interval": None, "cost": hardware.cost.replace(samples=None)}
    return hardware.replace(copies=count, layers=layers, **of_read_noise)


def _where_uncertainty_is_lost(bench: Testbench, outcome: Outcome) -> Data | None:
    comparison, shifted = outcome.analog.comparison, outcome.record(SHIFTED)
    if comparison.uncertainty_kept is None:
        return None
    if comparison.uncertainty_kept < KEPT[0] or comparison.loses_samples:
        return bench.examples
    return shifted_examples(bench) if shifted and shifted.is_lost else None


def _run(study: StudyContext) -> WithCopies | None:
    """None too for a network or a chip that can take no copies."""
    bench = study.bench
    inputs = _where_uncertainty_is_lost(bench, study.outcome)
    if inputs is None or not study.outcome.has_hardware or bench.holds_weights:
        return None
    device, hardware = study.setup
    hardware = in_copies(hardware, USUAL_COPIES)
    bench, options = bench.for_hardware(hardware), bench.sampling.replace(distil=False, write_verify=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            chip = bench.program(device, hardware, options=options)
    except InputError:
        return None
    settings = USUAL_COPIES, 1, bench.task, options.seed, bench.progress
    found = Reference(bench.reference, inputs, *settings, yardstick=False).judge(chip, "chip with copies")[1]
    cost = bench.cost(chip)
    return WithCopies(USUAL_COPIES, found.uncertainty_kept or 0.0, found.outputs.distance, cost.energy, cost.area)


_TEMPLATE = Prose(
    """
% macro lead(found, result)
  % set cost = result.analog.cost
  {{ found.copies }} programmed copies {{ "would" if found.keeps_it else "would not" }} keep the uncertainty: they give
  {% if found.uncertainty_kept <= KEPT[1] -%}
    {{ found.uncertainty_kept | percent }} of it
  {%- else -%}
    {{ found.uncertainty_kept | digits(2) }} times as much, from the devices' own errors
  {%- endif %}
  {%- if found.energy and found.area and cost.energy and cost.area -%}
    , for {{ (found.energy / cost.energy) | digits(2) }} times the energy and
    {{ (found.area / cost.area) | format(".0f") }} times the area
  {%- endif %}.
% endmacro
""",
    KEPT=KEPT,
)

WITH_COPIES = Analysis("with_copies", _run, template=_TEMPLATE, needs_the_chip=False)
