"""The generator's raw 32-bit words, without end: python scripts/random_bits.py kernel | dieharder -a -g 200

kernel: as the kernel consumes them for 256 x 256 cells; by column, then by read within a block of 16, then by row.
keys: one cell of one read under 16 keys in a row, for each cell in turn.
"""

import contextlib
import itertools
import sys

import numba
import numpy as np

from crossbar.engines import layout
from crossbar.engines.draws import draws
from crossbar.engines.kernel import _mix, _stream, column_codes
from devices import Shape

SIDE, BLOCK = 256, 16


@numba.njit
def words(keys: np.ndarray, reads: np.ndarray) -> np.ndarray:
    """(rows, streams, columns)"""
    out, codes = np.empty((SIDE, BLOCK, SIDE), np.uint32), column_codes(SIDE)
    for row in range(SIDE):
        for k in range(BLOCK):
            word = _mix(_stream(keys[k], reads[k]) + np.uint64(row + 1) * np.uint64(layout.GOLDEN))
            multiplier, increment = np.uint32(word | np.uint64(1)), np.uint32(word >> np.uint64(32))
            for column in range(SIDE):
                bits = np.uint32(multiplier * codes[column] + increment)
                bits = np.uint32(np.uint32(bits ^ bits >> 16) * np.uint32(layout.SCRAMBLE))
                out[row, k, column] = bits ^ bits >> 16
    return out


def block(order: str, number: int) -> np.ndarray:
    running, fixed = np.arange(number * BLOCK, (number + 1) * BLOCK, dtype=np.uint64), np.zeros(BLOCK, np.uint64)
    return words(fixed, running) if order == "kernel" else words(running, fixed).transpose(0, 2, 1)


if __name__ == "__main__":
    if sys.argv[1:] not in (["kernel"], ["keys"]):
        sys.exit(__doc__)
    uniform = Shape("uniform")
    drawn = uniform.cdf(draws(uniform, BLOCK, SIDE, key=0, row=5).numpy())
    np.testing.assert_allclose(
        block("kernel", 0)[5] / 2**32, drawn, atol=1e-6, err_msg="these are not the kernel's words"
    )
    with contextlib.suppress(BrokenPipeError):
        for count in itertools.count():
            sys.stdout.buffer.write(block(sys.argv[1], count).tobytes())
