"""Turns what users pass into a `Problem`. This is the only layer that inspects concrete data."""
