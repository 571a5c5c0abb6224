"""`LogisticRegressionCV`."""

import copy
import numbers
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import get_config, metrics
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from jlogreg.boundary.caller import warning_as
from jlogreg.boundary.keywords import check_count, check_flag
from jlogreg.sklearn._base import Classifier, Rows, Solved, with_class_axis
from jlogreg.sklearn._translation import ConvergenceWarning, inverse, ratio_of
from jlogreg.verbs.cross_validation.result import CrossValidation, GridEdgeWarning, choose
from jlogreg.verbs.cross_validation.verb import cross_validated
from jlogreg.verbs.fitting.grid import grid
from jlogreg.verbs.results import failures

_DEFAULT_CS = 10
_NEED_LABELS = {"neg_log_loss": metrics.log_loss, "neg_brier_score": metrics.brier_score_loss}


class _Search(NamedTuple):
    """At one L1 ratio."""

    Cs: np.ndarray
    scores: np.ndarray  # (folds, Cs), of which higher is better.
    folds: list[Solved]
    best: int
    mean: float  # At the best C.
    result: CrossValidation | None


class LogisticRegressionCV(Classifier):
    """A search over C and the L1 ratio, which ends as `LogisticRegression` at the best of them would.

    Args:
        Cs, alphas: The values to try, or how many between C = 1e-4 and 1e4. `Cs="auto"` asks `jl.grid` for 100.
        l1_ratios: The values to try.
        cv: Whatever scikit-learn takes, or "approx_loo".
        scoring: "loss" scores by `jl.cross_validate`, with `metric`. Otherwise whatever scikit-learn takes.
        metric: As in `jl.cross_validate`. The default is the model's own loss.
        one_standard_error: Whether to choose the smallest C within a standard error of the best score.
        refit: If not, the weights are the mean of each fold's best.
        use_legacy_attributes: Whether the attributes have the layout of scikit-learn before 1.10.
        penalty, solver, tol and the rest: As in `LogisticRegression`.

    Attributes:
        C_, alpha_, l1_ratio_: What was chosen.
        Cs_, alphas_, l1_ratios_: What was tried.
        scores_, n_iter_: `(folds, l1_ratios, Cs)`. Higher scores are better, so a loss is negated.
        coefs_paths_: `(folds, l1_ratios, Cs, K, p + 1)`, with any intercept last. None with "approx_loo".
        cross_validation_: With `scoring="loss"`, the whole result at `l1_ratio_`, for `jl.plot`.
        coef_, intercept_, classes_, fit_: As in `LogisticRegression`.
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # It is the scorer's to request.

    def __init__(
        self,
        *,
        Cs: Any = _DEFAULT_CS,
        alphas: Any = None,
        l1_ratios: Any = None,
        cv: Any = None,
        scoring: Any = "loss",
        metric: Any = None,
        one_standard_error: bool = False,
        refit: bool = True,
        use_legacy_attributes: bool = False,
        loss: Any = None,
        link: Any = None,
        penalty: Any = "auto",
        solver: Any = None,
        multiclass: str = "softmax",
        class_weight: Any = None,
        fit_intercept: bool = True,
        bounds: Any = None,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        multi_class: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.Cs, self.alphas, self.l1_ratios, self.cv, self.scoring = Cs, alphas, l1_ratios, cv, scoring
        self.metric, self.one_standard_error, self.refit = metric, one_standard_error, refit
        self.use_legacy_attributes, self.penalty, self.dual = use_legacy_attributes, penalty, dual
        self.loss, self.link, self.solver, self.multiclass, self.multi_class = (
            loss,
            link,
            solver,
            multiclass,
            multi_class,
        )
        self.class_weight, self.fit_intercept, self.bounds = class_weight, fit_intercept, bounds
        self.standardize, self.tol, self.max_iter, self.intercept_scaling = (
            standardize,
            tol,
            max_iter,
            intercept_scaling,
        )
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Search, and return the estimator. Rows that share one of `groups=` are held out together."""
        self._check_choices()
        for_splitter, for_scorer = self._routed(sample_weight, params)
        rows, ratios = self._read(X, y, sample_weight), [None] if self.l1_ratios is None else list(self.l1_ratios)
        groups, splits = for_splitter.get("groups"), self.cv
        # With a count, scikit-learn's splitter would ignore the groups.
        if not (isinstance(splits, str) or (self._own_scoring and groups is not None and _is_count(splits))):
            groups, splits = None, list(self._splitter(rows.y, groups).split(rows.X, rows.y, **for_splitter))
        searches, Cs = [], self._grid()
        for ratio in ratios:
            if self._own_scoring:
                searches.append(self._by_loss(rows, ratio, Cs, 5 if splits is None else splits, groups))
            else:
                searches.append(self._by_scorer(rows, ratio, Cs, splits, for_scorer))
            Cs = searches[0].Cs
        return self._conclude(rows, ratios, searches)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`, or where that is "loss" the accuracy."""
        params = params if sample_weight is None else params | {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "score", **params).scorer.score
        else:
            self._refuse_unrouted({name: None for name in params if name != "sample_weight"})
        return self._get_scorer()(self, X, y, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata go on to the splitter and the scorer."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        splitter = self.cv if hasattr(self.cv, "split") else None
        router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        return router.add(scorer=self._get_scorer(), method_mapping=to_scorer)

    @property
    def _own_scoring(self) -> bool:
        return isinstance(self.scoring, str) and self.scoring == "loss"

    def _check_choices(self) -> None:
        for name in "one_standard_error", "refit", "use_legacy_attributes":
            check_flag(name, getattr(self, name))
        if self.penalty is None:
            raise ValueError("penalty=None leaves nothing to choose. Use LogisticRegression.")
        if self.l1_ratios is not None and (np.ndim(self.l1_ratios) != 1 or not len(self.l1_ratios)):
            raise ValueError(f"l1_ratios must be a list of numbers, but it is {self.l1_ratios!r}.")
        if self.metric is not None and not self._own_scoring:
            raise ValueError("metric and scoring are both given. Choose one.")
        if isinstance(self.cv, str) and not (self._own_scoring and self.refit):
            raise ValueError(f"cv={self.cv!r} fits no folds, so it needs scoring='loss' and refit=True.")
        if self.one_standard_error and not self.refit:
            raise ValueError("one_standard_error needs refit=True.")

    def _routed(self, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata for the splitter, and those for the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)
            return routed.splitter.split, routed.scorer.score
        groups = params.pop("groups", None)
        self._refuse_unrouted(params)
        return {} if groups is None else {"groups": np.asarray(groups)}, weights

    def _splitter(self, y: np.ndarray, groups: Any) -> Any:
        if groups is not None and _is_count(self.cv):
            return StratifiedGroupKFold(self.cv or 5)
        # Stratified folds need a class with a row for each, so the default asks for no more.
        count = int(np.clip(np.unique_counts(y).counts.max(), 2, 5))
        return check_cv(count if self.cv is None else self.cv, y, classifier=True)

    def _get_scorer(self) -> Any:
        """One by name is told the classes, since a fold may lack some."""
        name = "accuracy" if self.scoring is None or self._own_scoring else self.scoring
        if not isinstance(name, str):
            return name
        scorer = metrics.get_scorer(name)
        if name in _NEED_LABELS and hasattr(self, "classes_"):
            labels = {"labels": self.classes_} if name == "neg_log_loss" or len(self.classes_) > 2 else {}
            labels = labels or {"pos_label": self.classes_[1]}
            scorer = metrics.make_scorer(
                _NEED_LABELS[name], greater_is_better=False, response_method="predict_proba", **labels
            )
        return scorer.set_score_request(sample_weight=True) if get_config()["enable_metadata_routing"] else scorer

    def _grid(self) -> np.ndarray | None:
        """None leaves it to the library."""
        if self.alphas is not None and not (_is_count(self.Cs) and self.Cs == _DEFAULT_CS):
            raise ValueError("You must set either 'alphas' or 'Cs', which are their inverses, but not both.")
        name, given = ("Cs", self.Cs) if self.alphas is None else ("alphas", self.alphas)
        if isinstance(given, numbers.Integral):
            return np.logspace(-4, 4, check_count(name, given, 1))
        if name == "Cs" and isinstance(given, str) and given == "auto":
            return None
        if np.ndim(given) != 1:
            raise ValueError(f"{name} must be a count or a list of numbers, but it is {given!r}.")
        return np.asarray(given, float) if name == "Cs" else inverse(name, given)

    def _by_loss(self, rows: Rows, ratio: Any, Cs: Any, folds: Any, groups: Any) -> _Search:
        paths: list[Any] = []
        # scikit-learn does not warn of a best C at the edge of its grid. The result still notes it.
        with warning_as({failures.ConvergenceWarning: ConvergenceWarning, GridEdgeWarning: None}):
            keywords = self._keywords(rows, ratio)
            found = cross_validated(
                rows.X, rows.y, 100 if Cs is None else Cs, folds, groups, self.metric, keywords, fold_paths=paths
            )
        if len(found.path.classes) < len(self.classes_):
            raise ValueError("scoring='loss' needs weight in every class. Use scoring='neg_log_loss'.")
        solved = [Solved(*with_class_axis(one.coef, one.intercept, 1), one.counts[:, 0], None) for one in paths]
        sign, best = 1 if found.maximised else -1, found.best_index_1se if self.one_standard_error else found.best_index
        return _Search(found.Cs, sign * found.scores, solved, best, sign * found.mean[found.best_index], found)

    def _by_scorer(self, rows: Rows, ratio: Any, Cs: Any, splits: Any, metadata: dict[str, Any]) -> _Search:
        Cs = grid(rows.X, rows.y, **self._keywords(rows, ratio)) if Cs is None else Cs
        scorer, model = self._get_scorer(), copy.copy(self)
        model.__dict__.pop("feature_names_in_", None)  # It is scored on arrays.
        model.scoring, model.fit_ = None, None  # A scorer may call its `score`.
        folds, scores = [], np.empty((len(splits), len(Cs)))
        for row, (train, test) in zip(scores, splits, strict=True):
            folds.append(self._solved(rows.take(train), Cs, ratio))
            held = rows.take(test)
            own = {name: np.asarray(value)[test] if np.ndim(value) else value for name, value in metadata.items()}
            for i in range(len(Cs)):
                model.coef_, model.intercept_ = folds[-1].coef[i], folds[-1].intercept[i]
                row[i] = scorer(model, held.X, held.y, **own)
        mean = scores.mean(0)
        verified = np.isfinite(mean) & np.all([fold.fit.converged for fold in folds if fold.fit is not None], axis=0)
        usable = verified if verified.any() else np.isfinite(mean)
        if not usable.any():
            raise ValueError("The held-out score is NaN or infinite at every C, so none can be chosen.")
        error = scores.std(0) / np.sqrt(max(len(scores) - 1, 1))
        best, cautious = choose(np.where(usable, -mean, np.inf), error, Cs)
        return _Search(Cs, scores, folds, cautious if self.one_standard_error else best, mean[best], None)

    def _conclude(self, rows: Rows, ratios: list[Any], searches: list[_Search]) -> Self:
        which = int(np.argmax([search.mean for search in searches]))
        self.Cs_, self.cross_validation_ = searches[0].Cs, searches[which].result
        self.alphas_, self.l1_ratios_ = inverse("Cs", self.Cs_), np.array([ratio_of(self.penalty, r) for r in ratios])
        if np.ndim(self.alphas) == 1:
            self.alphas_ = np.asarray(self.alphas, float)  # Inverting twice would round them.
        scores = np.stack([search.scores for search in searches], 1)
        coef, intercept, n_iter = (
            np.array([[fold[part] for fold in search.folds] for search in searches]).swapaxes(0, 1) for part in range(3)
        )
        at: Any = which, searches[which].best
        if self.refit:
            self._keep(self._solved(rows, self.Cs_[at[1]], ratios[which]), rows)
        else:
            at = np.unravel_index(np.nanargmax(scores.reshape(len(scores), -1), 1), scores.shape[1:])
            best = np.arange(len(coef)), *at
            self._keep(Solved(coef[best].mean(0), intercept[best].mean(0), 0, None), rows)
        self.l1_ratio_: Any = float(self.l1_ratios_[at[0]].mean())
        self.C_: Any = float(self.Cs_[at[1]].mean())
        self.alpha_, self.scores_, self.n_iter_ = float(self.alphas_[at[1]].mean()), scores, n_iter
        self.coefs_paths_: Any = self._paths(coef, intercept).astype(self.coef_.dtype) if len(coef) else None
        return self._in_legacy_layout() if self.use_legacy_attributes else self

    def _paths(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        if not self.fit_intercept:
            return coef
        return np.concatenate([coef, intercept.reshape(*coef.shape[:-1], -1)], -1)  # An ordinal model has several.

    def _in_legacy_layout(self) -> Self:
        """By class, with the axis of the Cs before that of the ratios."""
        labels = (self.classes_ if len(self.coef_) > 1 else self.classes_[-1:]).tolist()
        self.scores_ = dict.fromkeys(labels, self.scores_.swapaxes(1, 2))  # type: ignore[assignment]
        self.C_, self.l1_ratio_ = np.full(len(labels), self.C_), np.full(len(labels), self.l1_ratio_)
        if self.coefs_paths_ is not None:
            self.coefs_paths_ = dict(zip(labels, self.coefs_paths_.transpose(3, 0, 2, 1, 4), strict=True))
            self.n_iter_ = self.n_iter_.swapaxes(1, 2)[None]
        return self


def _is_count(value: Any) -> bool:
    return value is None or isinstance(value, numbers.Integral)
