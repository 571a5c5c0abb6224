"""Prints the rows of jlogreg beside the fastest peer. `experiments/benchmark.sh` sets it up.

python compare.py PEERS_PYTHON [WORDS IN THE NAMES OF WORKLOADS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any

import table
from ours import solver_of
from peers import GAP, peers_for, save, thread_counts
from workloads import INTERFACES, WORKLOADS, Workload


def launch(python: str, script: str, *arguments: Any, threads: int | None = None) -> dict[str, float]:
    pools = {} if threads is None else dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    command = [python, str(Path(__file__).with_name(script)), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | pools, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def python_for(peer: str, peers_python: str) -> str:
    return peers_python if peer in ("adelie", "glum") else sys.executable


def race(peers: list[str], file: Path, peers_python: str, limit: float = 45) -> dict[tuple[str, int], float]:
    """The seconds of each peer and thread count that was accurate, and not far behind an earlier one."""
    times: dict[tuple[str, int], float] = {}
    for python, group in groupby(peers, lambda peer: python_for(peer, peers_python)):
        named = list(group)
        for threads in sorted({count for peer in named for count in thread_counts(peer)}):
            entrants = [peer for peer in named if threads in thread_counts(peer)]
            patience = min([limit, *(1.5 * seconds for seconds in times.values())])
            found = launch(python, "peers.py", file, threads, patience, *entrants, threads=threads)
            print(f"  {threads} threads: {found}", file=sys.stderr)
            times |= {(peer, threads): seconds for peer, seconds in found.items()}
    return times


def show_rows(name: str, work: Workload, peers_python: str, file: Path) -> None:
    save(work, work.objectives(*solver_of(work, tol=1e-13, progress=False)()), file)
    times = race(peers_for(work), file, peers_python)
    winner = min(times, key=times.__getitem__)
    for interface in "plain", *INTERFACES.get(name, ()):
        ours = launch(sys.executable, "ours.py", file, interface)
        if not ours["gap"] <= GAP:
            raise RuntimeError(f"jlogreg is {ours['gap']:.1e} from the optimum on {name}.")
        label = name if interface == "plain" else f"The same through {interface}"
        table.show(label, ours["seconds"], ours["first"], times[winner], winner[0].removeprefix("scikit-learn "))


if __name__ == "__main__":
    peers_python, *words = sys.argv[1:]
    print(table.HEADER)
    table.heading("Beside the fastest peer")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in WORKLOADS.items():
            if not words or any(word in name for word in words):
                show_rows(name, make(), peers_python, Path(folder) / "work.npz")
