"""Prints the table of peak memory, and of how time and memory grow with size. Each row runs in a fresh process.

python experiments/memory.py [WORDS IN THE NAMES OF ROWS ...]
"""

import json
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import jlogreg as jl

sys.path.insert(0, str(Path(__file__).with_name("benchmark")))
from timing import once
from workloads import words


def dense(rows, features, classes=2):
    """Independent columns, made without a second copy that would hide the fit's peak."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    if classes == 2:
        return X, X[:, :4].sum(1) > rng.logistic(size=rows)
    y = np.arange(rows) % classes
    return X + 0.3 * rng.normal(size=(classes, features))[y], y


def path(count):
    return partial(jl.path, Cs=np.logspace(-4, 2, count), progress=False)


fit = partial(jl.fit, progress=False)
WORK = {
    "One fit, 10,000 x 100, 1,000 classes": (partial(dense, 10_000, 100, 1000), fit),
    "30 Cs, 1,000 x 20,000": (partial(dense, 1000, 20_000), path(30)),
    "One fit, 200,000 x 100": (partial(dense, 200_000, 100), fit),
    "One fit, 2,000,000 x 100": (partial(dense, 2_000_000, 100), fit),
    "One fit, sparse, 1 million entries": (partial(words, 20_000, 50_000), fit),
    "One fit, sparse, 10 million entries": (partial(words, 200_000, 50_000), fit),
    "100 Cs, 20,000 x 100": (partial(dense, 20_000, 100), path(100)),
    "1,000 Cs, 20,000 x 100": (partial(dense, 20_000, 100), path(1000)),
}


def measure(name):
    make, verb = WORK[name]
    X, y = make()
    seconds = once(lambda: verb(X, y).check())[0]
    if seconds < 20:  # Beyond that, compilation hardly counts.
        seconds = once(lambda: verb(X, y))[0]
    size = X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes
    return size / 1e9, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, seconds


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2])))
        sys.exit()
    print("| Work | X | Peak of the process | Warm |\n|---|---|---|---|")
    for name in WORK:
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            size, peak, seconds = json.loads(subprocess.check_output([sys.executable, __file__, "--one", name]))
            print(f"| {name} | {size:.2f} GB | {peak:.2f} GB | {seconds:.2g} s |", flush=True)
