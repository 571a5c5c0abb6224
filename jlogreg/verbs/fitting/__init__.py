"""`fit`, `path`, `trace`, `grid`, `objective` and `fit_batches`."""
