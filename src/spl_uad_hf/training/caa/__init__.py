"""Cues-awareness Augmentation: simulated attacks, made from live faces."""
