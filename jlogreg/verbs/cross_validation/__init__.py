"""`cross_validate`: folds, approximate leave-one-out and the choice of C."""
