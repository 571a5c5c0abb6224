"""The Newton step where the objective has a nonsmooth term."""
