"""Error rates, calibration and the report."""
