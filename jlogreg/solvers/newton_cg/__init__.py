"""The Newton step by preconditioned conjugate gradients, and the method that takes it."""
