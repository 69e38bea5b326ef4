"""Whole jobs on a model and a dataset: `evaluate` and `calibrate`."""
