"""Everything that relies on behaviour which JAX does not document. tests/test_jax_assumptions.py checks each use."""
