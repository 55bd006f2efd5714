"""Ways to lay a layer out on an array: encoded inputs, programmed copies, look-ups and transposed reads."""
