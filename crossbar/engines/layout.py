"""The constants that the tables, the processor's kernel and the GPU's agree on. table.py explains them."""

GOLDEN = 0x9E3779B97F4A7C15
MIXERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
SCRAMBLE = 0x7FEB352D

BODY_EXPONENT, BODY_OCTAVES = 150, 8  # float32's exponent field at 2^23, and the octaves from there to 2^31
PIECES, TERMS = 32, 4
# Places in the flattened table, within rows that no draw indexes.
HAS_CUBICS, BY_PIECE, BY_TERM = 2, 128, 256

SCORE_STEPS, SCORE_ROWS = 1024, 16384  # of a table of quantiles: rows for each unit of normal score, and in all
