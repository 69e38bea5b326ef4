"""Labelled faces from users' files, as `datasets` objects."""
