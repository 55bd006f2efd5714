"""Reads that follow each other faster than the noise changes. engines/exact.py draws them."""

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec


class ReadCorrelation(NonIdeality):
    name = "correlated reads"
    term = "correlated reads"
    remedy = "a longer read_interval in `hardware`, or a device with faster noise"
    timing = Timing.READ
    shared_off = {"read_interval": None}
    is_modelled = False
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.memory)
