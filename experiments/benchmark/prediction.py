"""Prints the rows of `predict_proba` beside scikit-learn's, from the same weights."""

from functools import partial
from statistics import median

import numpy as np
import pandas as pd
import polars as pl
import table
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from timing import once

import jlogreg as jl

ROWS = (1, 1_000_000)
NAMES = [f"x{j}" for j in range(20)]
TOWNS = np.array([f"town {j}" for j in range(10)])


def with_text(X):
    return pd.DataFrame(X, columns=NAMES).assign(town=TOWNS[np.arange(len(X)) % len(TOWNS)])


FORMS = {
    "array": np.asarray,
    "float32 array": np.float32,
    "sparse": lambda X: sparse.csr_array(np.where(X > 1, X, 0)),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "Polars": lambda X: pl.DataFrame(X, schema=NAMES, orient="row"),
    "pandas with text": with_text,
}


def models(form, X, y):
    """Both libraries' models of one table, with the same weights."""
    data = X if form in ("float32 array", "sparse") else FORMS[form](X)
    ours, last = jl.fit(data, y), LogisticRegression()
    encoder = make_column_transformer(("passthrough", NAMES), (OneHotEncoder(), ["town"]))
    theirs = (make_pipeline(encoder, last) if form == "pandas with text" else last).fit(data, y)
    last.coef_, last.intercept_ = np.atleast_2d(ours.coef), np.atleast_1d(ours.intercept)
    return ours, theirs


def race(*works):
    """Median times, taking turns so that both meet the same noise."""
    repeats = int(np.clip(0.1 / max(once(work)[0] for work in works), 3, 300))
    return map(median, zip(*([once(work)[0] for work in works] for _ in range(repeats)), strict=True))


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(max(ROWS), len(NAMES)))
    table.heading("`predict_proba` on 20 columns")
    for form, classes in [*((form, 2) for form in FORMS), ("array", 5)]:
        y = (X[:500, :classes] + rng.gumbel(size=(500, classes))).argmax(1)
        ours, theirs = models(form, X[:500], y)
        some = FORMS[form](X[:1000])
        np.testing.assert_allclose(ours.predict_proba(some), theirs.predict_proba(some), atol=1e-12)
        for rows in ROWS:
            mine, peer = race(*(partial(model.predict_proba, FORMS[form](X[:rows])) for model in (ours, theirs)))
            table.show(f"{rows:,} row{'s' * (rows > 1)}, {form}, {classes} classes", mine, None, peer, "scikit-learn")


if __name__ == "__main__":
    main()
