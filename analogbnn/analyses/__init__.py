"""What a study adds to its comparison. An analysis's file has its run, its summary and its part of the report."""

from typing import Any

from analogbnn.analyses.ablations import ABLATIONS
from analogbnn.analyses.analysis import Analysis
from analogbnn.analyses.blind_guess import BLIND_GUESS
from analogbnn.analyses.chip_yield import YIELD
from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.analyses.generation import CONTINUATIONS, GENERATION, PICTURES
from analogbnn.analyses.held_comparison import HELD
from analogbnn.analyses.levels_needed import LEVELS_NEEDED
from analogbnn.analyses.lifetime import LIFETIME
from analogbnn.analyses.measured_tiles import MEASURED_TILES
from analogbnn.analyses.mitigation import MITIGATION
from analogbnn.analyses.shape_risk import DIAGNOSIS
from analogbnn.analyses.shifted_inputs import DETECTION, SHIFTED
from analogbnn.analyses.size import SIZE
from analogbnn.analyses.spending import SPENDING
from analogbnn.analyses.with_copies import WITH_COPIES

# They are shown in this order. They run in it too, but those that need the chip go first.
ANALYSES: tuple[Analysis[Any], ...] = (
    ERROR_BUDGET,
    MEASURED_TILES,
    ABLATIONS,
    MITIGATION,
    YIELD,
    LIFETIME,
    PICTURES,
    CONTINUATIONS,
    GENERATION,
    LEVELS_NEEDED,
    SHIFTED,
    DETECTION,
    HELD,
    SIZE,
    SPENDING,
    DIAGNOSIS,
    BLIND_GUESS,
    WITH_COPIES,
)
