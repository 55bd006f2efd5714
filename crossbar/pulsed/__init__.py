"""Cells that are written by pulses, for training on the chip."""
