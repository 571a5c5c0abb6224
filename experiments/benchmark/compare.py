"""Prints the table of jlogreg beside the fastest peer. `experiments/benchmark.sh` sets it up.

python compare.py ADELIE_PYTHON [WORDS IN THE NAMES OF WORKLOADS ...]
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ours import solver_of
from peers import GAP, peers_for, save, thread_counts
from workloads import WORKLOADS, Workload


def launch(python: str, script: str, *arguments: Any, threads: int | None = None) -> dict[str, float]:
    pools = {} if threads is None else dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    command = [python, str(Path(__file__).with_name(script)), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | pools, capture_output=True, text=True)
    if done.returncode == -signal.SIGALRM:  # Far slower than a peer that has already finished.
        return {}
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2g} ms"


def row(name: str, work: Workload, adelie_python: str, file: Path) -> str:
    best = work.objectives(*solver_of(work, tol=1e-13, progress=False)())
    save(work, best, file)
    fastest, winner = 30.0, "none"
    for peer in peers_for(work):
        for threads in thread_counts(peer):
            python = adelie_python if peer == "adelie" else sys.executable
            found = launch(python, "peers.py", file, peer, threads, 1.5 * fastest, threads=threads)
            print(f"  {name}: {peer}, {threads} threads: {found or 'stopped: too slow or inexact'}", file=sys.stderr)
            if found and found["seconds"] < fastest:
                fastest, winner = found["seconds"], peer
    ours = launch(sys.executable, "ours.py", file)
    if not ours["gap"] <= GAP:
        raise RuntimeError(f"jlogreg is {ours['gap']:.1e} from the optimum on {name}.")
    cells = [name, milliseconds(ours["seconds"]), f"{ours['first']:.1f} s", f"{milliseconds(fastest)} ({winner})"]
    return f"| {' | '.join(cells)} | {fastest / ours['seconds']:.1f} |"


if __name__ == "__main__":
    adelie_python, *words = sys.argv[1:]
    print("| Work | jlogreg, warm | First call | Fastest peer | Times as fast |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in WORKLOADS.items():
            if not words or any(word in name for word in words):
                print(row(name, make(), adelie_python, Path(folder) / "work.npz"), flush=True)
