"""Training on the chip, by pulses."""
