"""`M`, an approximation of the Hessian that is cheap to invert, and bounds on how good it still is."""
