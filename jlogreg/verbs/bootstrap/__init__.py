"""`bootstrap` and its result."""
