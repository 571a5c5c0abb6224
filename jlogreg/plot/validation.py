"""Training and held-out scores against C."""

import numpy as np
lazy from matplotlib.axes import Axes

from jlogreg.plot import _strengths
from jlogreg.plot._canvas import LITERAL, colours, legend, one_axes
from jlogreg.verbs.cross_validation.result import CrossValidation

_LABELS = {"loss": "mean loss", "log_loss": "log loss", "error": "error rate", "brier": "Brier score", "auc": "AUC"}


def cross_validation(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out score against C with bars of one standard error, and the training score of the path.

    Vertical lines mark `best_C` and `best_C_1se`. Cs that lack a verified fit are red, and do not set the scale.
    Rough scores of approximate leave-one-out are hollow.

    Args:
        result: The result of `jl.cross_validate`.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `result` is something else.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = cross_validation(jl.cross_validate(X, y))
    """
    if not isinstance(result, CrossValidation):
        raise TypeError(f"result must be the result of jl.cross_validate, but it is {type(result).__name__}.")
    order = np.argsort(result.Cs, kind="stable")
    path, good = result.path[order], result.verified[order]
    x, finite = _strengths.positions(path.C.astype(float)), np.isfinite(path.C)
    shown = (good | ~good.any()) & np.isfinite(result.mean[order])
    mean, error, training = (
        np.where(shown, part[order], np.nan) for part in (result.mean, result.standard_error, result.training)
    )

    ax, (blue, orange) = one_axes(ax), colours(2)
    _strengths.set_up(ax, x)
    held = ax.errorbar(x, mean, error, fmt="o", ms=3.5, color=blue, ecolor=(blue, 0.4), elinewidth=1, zorder=3)
    (fitted,) = ax.plot(x[finite], training[finite], color=orange, marker="." if len(x) < 20 else "")
    ax.plot(x[~finite], training[~finite], ".", color=orange)
    entries = [(held, "held out" + " \N{PLUS-MINUS SIGN} 1 standard error" * bool(np.isfinite(error).any()))]
    if result.trusted is not None and (rough := shown & ~result.trusted[order]).any():
        (hollow,) = ax.plot(x[rough], mean[rough], "o", ms=3.5, color=blue, mfc="white", mew=0.7, zorder=4)
        entries.append((hollow, "held out, roughly"))  # type: ignore[arg-type]
    entries.append((fitted, "training"))  # type: ignore[arg-type]
    for index, name, style in (result.best_index, "best_C", "--"), (result.best_index_1se, "best_C_1se", ":"):
        line = ax.axvline(x[order == index][0], color="0.3", linestyle=style, linewidth=1)
        entries.append((line, f"{name} = {result.Cs[index]:.3g}"))  # type: ignore[arg-type]

    # Overfitting can raise a loss without bound, which would flatten the part that matters.
    low, worst = np.nanmin([mean - np.nan_to_num(error), training]), mean[shown][0]
    ceiling = low + 2 * (max(worst, np.nanmin(mean + np.nan_to_num(error))) - low)
    if not result.maximised and low < ceiling < np.nanmax(mean):
        ax.set_ylim(low - 0.05 * (ceiling - low), ceiling)
    if not good.all():
        entries.append(_strengths.mark_failures(ax, x, good))
    ax.set_ylabel(_LABELS.get(result.metric, result.metric), **LITERAL)
    ax.set_title(result.title)
    legend(ax, *zip(*entries, strict=True), loc="best")
    if not finite.all():
        _strengths.mark_infinity(ax, x[finite], x[-1])
    weights = path.coef.reshape(len(x), -1)[path.converged]
    if (weights == 0).any():
        _strengths.count_nonzero(ax, x[path.converged], np.count_nonzero(weights, axis=1))
    return ax
