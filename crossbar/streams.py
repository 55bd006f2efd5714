"""Keys for independent random streams."""

import hashlib
import numbers
from functools import lru_cache

from devices.errors import InputError


def derive(seed: int, *names: str | int) -> int:
    """A 63-bit key that belongs to one use of a seed, such as one array's read noise."""
    if not isinstance(seed, (int, numbers.Integral)):
        raise InputError(f"seed must be an integer, not {seed!r}")
    return _hashed(int(seed), *names)


@lru_cache(maxsize=4096, typed=True)
def _hashed(*parts: str | int) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
