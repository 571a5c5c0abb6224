"""Many problems at once. Solvers are written for one, and `vmap` makes a block of them share each matrix product."""
