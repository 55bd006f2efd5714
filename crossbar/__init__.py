"""What an array of cells does: mapping, tiles, converters and the noisy product."""

from crossbar.array import Array
from crossbar.hardware import Hardware
from crossbar.layouts.other_reads import Transposed

__all__ = ["Array", "Hardware", "Transposed"]
