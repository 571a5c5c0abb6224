"""Runs the installed scikit-learn's own tests of logistic regression against `jlogreg.sklearn`.

python experiments/sklearn_suite.py [PYTEST OPTIONS]

It needs the `test` extra. It lists the tests that fail, and fails itself if fewer than 90% pass.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn.linear_model

import jlogreg.sklearn

# Patterns of tests' names, and why each is about scikit-learn's own solvers.
LEFT_OUT = {
    r"liblinear_(dual_random_state|with_large_values|multiclass_raises)|check_solver_option|large_sparse_matrix|tags": (
        "what one of its solvers cannot do, where ours can"
    ),
    r"max_iter\[\w+-\w+[\w-]*-|path_convergence_fail|fallback_to_lbfgs|warm_start_newton_solver": (
        "the steps and the messages of one of its solvers"
    ),
    r"consistency_path|regression_path_|cv_multinomial_score": "its private path functions, which run its solvers",
    r"array_api|callback": "array API dispatch and callbacks, which only some of its solvers have",
}


class Substitution:
    def __init__(self):
        self.left_out, self.outcomes = Counter(), {}

    def pytest_configure(self):
        for name in "LogisticRegression", "LogisticRegressionCV":
            setattr(sklearn.linear_model, name, getattr(jlogreg.sklearn, name))

    def pytest_collection_modifyitems(self, items):
        reasons = [next((why for names, why in LEFT_OUT.items() if re.search(names, one.name)), None) for one in items]
        self.left_out.update(filter(None, reasons))
        items[:] = [item for item, reason in zip(items, reasons, strict=True) if reason is None]

    def pytest_runtest_logreport(self, report):
        if report.failed or (report.when == "call" and report.passed):
            self.outcomes[report.nodeid] = report.passed


if __name__ == "__main__":
    plugin, tests = Substitution(), Path(sklearn.linear_model.__file__).parent / "tests" / "test_logistic.py"
    pytest.main([str(tests), "-q", "--tb=no", "-p", "no:cacheprovider", "-c", "/dev/null", *sys.argv[1:]], [plugin])
    for reason, count in plugin.left_out.items():
        print(f"Left out {count}: {reason}.")
    passed, total = sum(plugin.outcomes.values()), len(plugin.outcomes)
    print(f"{passed} of {total} tests of scikit-learn {sklearn.__version__} pass.")
    sys.exit(not passed >= 0.9 * total > 0)
