"""The estimate behind `infer`, or the reason why there is none to give errors to."""

from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jlogreg._compiled.cache import compiled
from jlogreg.boundary import limits
from jlogreg.boundary.assemble import Task, read_method
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.precision import Call
from jlogreg.problem.objective import Problem
from jlogreg.solvers.status import Status
from jlogreg.verbs.inference.coordinates import Axes, Coordinates, principal_axes, sharing_of
from jlogreg.verbs.inference.firth import Firth
from jlogreg.verbs.inference.linear_algebra import inverse_root
from jlogreg.verbs.inference.linear_map import dense_columns
from jlogreg.verbs.inference.rank import independent_columns, refuse_collinear
from jlogreg.verbs.inference.separation import Separation, separation_of
from jlogreg.verbs.inference.surface import Surface
from jlogreg.verbs.results.failures import ConvergenceError
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.runtime import programs, stages
from jlogreg.verbs.runtime.fits import fit_at

_NEARLY_COLLINEAR = 1e-5  # A share of a column's length. Below it, a failure is blamed on the columns.
_ALL_BUT_SEPARATED = (
    "The classes overlap, but the only rows that bear on some weights are fitted so well that rounding hides their "
    "loss, as with a rare level beside a very strong feature. Drop or merge such features, or pass firth=True."
)


class Study(NamedTuple):
    """A task in coordinates that suit inference."""

    task: Task
    model: Model
    axes: Axes
    surface: Surface

    @staticmethod
    def of(task: Task, model: Model, C: np.ndarray) -> Study:
        problem, intercept, penalised = task.problem, bool(model.fit_intercept), bool(np.isfinite(C))
        classes, rows, width = len(task.schema.classes.values), len(problem.weights), problem.design.features
        size = width * problem.theta_shape[0] + classes
        limits.check_size("The covariance and its factors", (8, size, size), "Use fewer columns or classes.")
        limits.check_size("The rows' curvatures", (4, rows, classes - 1, classes - 1), "Use fewer rows or classes.")
        if task.absent:
            raise ValueError(f"No row of positive weight has the classes {task.absent}: leave them out of classes=.")
        if penalised:
            columns = dense_columns(task.problem.design)
            axes = principal_axes(columns, np.asarray(problem.weights) > 0, intercept)
        else:
            columns, axes = independent_columns(task, np.arange(width), intercept)
        # A penalty is what holds collinear columns in place, and it is written on the columns as they are.
        basis = np.eye(width) if penalised else axes.whitening(0)
        shift_free = problem.softmax and bool(_ignores_shift(task.shared))
        sharing = sharing_of(task.problem, intercept, shift_free, penalised and not problem.penalty.centred)
        return Study(task, model, axes, Surface(problem, Coordinates.of(task, columns, sharing, axes.mean, basis), C))

    def minimum(self, start: programs.Start, call: Call) -> tuple[Fit, np.ndarray]:
        """The ordinary fit, and its point."""
        task, C = self.task, self.surface.C
        estimate = fit_at(task, stages.bound_method(self.model, task, call), C, start)
        fit = stages.as_fit(estimate, C, task, call)
        if not fit.converged:
            # `explain` raises this only once it has found that the classes are not separated.
            cause = _ALL_BUT_SEPARATED if fit.status == Status.DIVERGING and np.isinf(C) else fit.message
            self.explain(ConvergenceError(f"There is no estimate to give errors to. {cause}"))
        return fit, self.surface.coordinates.from_user(fit.coef, fit.intercept)

    def firth(self, unit: float) -> Firth:
        problem, schema = self.task.problem, self.task.schema
        canonical = problem.loss.is_likelihood and self.task.link.name == "logit" and not problem.ordinal
        classes = len(schema.classes.values)
        shape = (2, classes, len(problem.weights), *(classes,) * (1 if canonical else 2))
        limits.check_size("Firth's adjustment", shape, "Use fewer rows or classes.")
        return Firth(self.surface, canonical, unit)

    def start(self) -> np.ndarray:
        """A point where every class is possible."""
        coordinates, problem = self.surface.coordinates, self.task.problem
        scores = np.zeros(len(coordinates.sharing.levels))
        if problem.ordinal:
            scores += np.linspace(-1, 1, len(scores))
        if not (problem.finite_at_zero or problem.ordinal) and (intercept := _cold_intercept(problem)):
            scores += float(intercept)
        elif problem.offset is not None:
            scores -= np.average(problem.offset, axis=1, weights=self.surface.weights)
        levels = np.linalg.pinv(coordinates.sharing.levels) @ scores
        return np.r_[levels, np.zeros(coordinates.size - len(levels))]

    def firth_solution(self, firth: Firth, start: programs.Start, call: Call) -> tuple[Fit, np.ndarray]:
        first = self.start() if start is None else self.surface.coordinates.from_user(*map(np.asarray, start))
        stop = firth.solve(first, int(read_method(self.model, call.dtype).max_iter))
        if not stop.decrement <= 1e-12:
            raise ConvergenceError(
                f"Firth's equations were not solved in {stop.steps} steps. Raise max_iter, or use the logit link, "
                "under which a finite solution always exists."
            )
        coef, intercept = (part[0] if len(part) == 1 else part for part in self.surface.coordinates.to_user(stop.beta))
        found: Any = (
            coef,
            intercept,
            self.surface.value_and_gradient(stop.beta)[0],
            np.int32(Status.CONVERGED),
            np.array([stop.steps, 0, 0], np.int32),
            stop.decrement * firth.unit / 2,
        )
        return stages.as_fit(programs.Estimate(*map(np.array, found)), self.surface.C, self.task, call), stop.beta

    def root_of_inverse(self, information: np.ndarray) -> np.ndarray:
        root = inverse_root(information)
        if root is None:
            self.explain(ValueError("The objective is flat or bends down at the estimate, so it gives no errors."))
        return root

    def separation(self) -> Separation:
        return separation_of(self.task, bool(self.model.fit_intercept))

    def explain(self, otherwise: Exception) -> NoReturn:
        """Raise with the cause of a failure, if that lies in the data."""
        if not self.surface.penalised and (found := self.separation()):
            raise ValueError(
                f"{found.message} So no finite estimate or standard error exists. "
                "Pass firth=True, best with intervals='profile'; jl.separation gives the details."
            )
        refuse_collinear(self.task, self.axes, _NEARLY_COLLINEAR)
        raise otherwise


_ignores_shift = compiled(Problem.ignores_shift)


@compiled
def _cold_intercept(problem: Problem) -> jax.Array:
    return problem.prepared().cold_intercept
