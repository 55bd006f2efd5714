"""A software network and its chips, sampled on the same inputs, and the verdicts between them."""
