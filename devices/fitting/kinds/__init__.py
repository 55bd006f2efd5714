"""The table of what can be measured."""

from devices.fitting.kinds import iv_sweep, power_law, products, programming, pulse_ramp, read_noise, relaxation
from devices.fitting.kinds.kind import Kind

KINDS = {
    "read-noise": Kind(read_noise.states, read_noise.sections),
    "programming": Kind(programming.states, programming.sections),
    "relaxation": Kind(relaxation.states, relaxation.sections),
}
CURVES = {"pulse-ramp": pulse_ramp.fit, "iv-sweep": iv_sweep.fit, "products": products.fit, "relaxation": power_law.fit}


def has_a_shape(kind: str, traces: int) -> bool:
    """Or is it one of the `CURVES`? The scatter of a relaxation takes many cells."""
    return kind in KINDS and (kind != "relaxation" or traces >= relaxation.FEWEST_CELLS)
