"""The constants that the tables, the processor's kernel and the GPU's agree on. inverse_cdf.py explains them."""

GOLDEN = 0x9E3779B97F4A7C15
MIXERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
SCRAMBLE = 0x7FEB352D

# Float32's exponent fields from 2^17 to 2^31 all have this bit. Of the smaller whole numbers, only 1 has it.
BODY_BIT = 1 << 27
PIECES, TERMS = 32, 4  # the last word of a piece holds two of its five coefficients
MANTISSA, ONE, SIGN = 0x007FFFFF, 0x3F800000, 0x80000000
# The eight pieces from 2^23 to 2^31. Adding 2 to their exponents, and to no others, sets both of the INNER_BITS.
FIRST_INNER_PIECE, INNER_SHIFT, INNER_BITS = 6, 2 << 23, 24 << 23
# Places in the flattened table, within rows that no draw indexes.
HAS_QUARTICS, IS_SYMMETRIC, BY_PIECE, BY_TERM = 2, 3, 128, 256

SCORE_STEPS, SCORE_ROWS = 1024, 16384  # of a table of quantiles: rows for each unit of normal score, and in all
