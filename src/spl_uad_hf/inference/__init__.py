"""Verdicts on pictures, videos and datasets."""
