"""`infer` and `separation`. Autodiff supplies each row's derivatives; the small matrices are NumPy's."""
