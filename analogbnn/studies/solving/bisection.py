"""Finding where a rising score crosses a threshold."""

import math
from collections.abc import Callable

_GUESSES = 3


def last_passing(score: Callable[[int], float], count: int, threshold: float, start: int, growth: float) -> int:
    """The last of range(count) whose score is at most the threshold, or -1.

    It is a bisection, whose first few cuts go where the score would cross if it grew by `growth` a step.
    """
    passes, fails, place, cuts = -1, count, start, 0
    while fails - passes > 1:
        place = min(max(place, passes + 1), fails - 1)
        found = score(place)
        cuts = cuts + 1
        passes, fails = (place, fails) if found <= threshold else (passes, place)
        if cuts <= _GUESSES and 0 < found < math.inf:
            place += math.floor(math.log(threshold / found, growth))
        else:
            place = (passes + fails) // 2
    return passes
