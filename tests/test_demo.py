import os
import re
import subprocess
import sys
from pathlib import Path

from matplotlib.image import imread

import jlogreg as jl


def python(directory, *arguments, first=()):
    env = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [*first, Path(jl.__file__).parents[1]]))
    done = subprocess.run([sys.executable, *arguments], cwd=directory, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_does_not_import_matplotlib(tmp_path):
    python(tmp_path, "-c", "import sys, jlogreg as jl; jl.plot.path; assert 'matplotlib' not in sys.modules")


def test_demo_needs_no_display_and_no_scikit_learn(tmp_path):
    blocker, work = tmp_path / "blocker", tmp_path / "work"
    blocker.mkdir()
    work.mkdir()
    (blocker / "sklearn.py").write_text("raise ImportError('not installed')")
    done = python(work, "-m", "jlogreg", first=[blocker])
    assert "Warning" not in done.stderr
    assert done.stdout.count("100 of 100 fits converged") == 2
    rows = [line for line in done.stdout.splitlines() if "held-out accuracy" in line]
    assert len(rows) == 2 and all(float(re.findall(r"([\d.]+)%", row)[1]) > 95 for row in rows)
    files = sorted(file.name for file in work.iterdir())
    assert files == ["jlogreg_breast_cancer_path.png", "jlogreg_iris_path.png", "jlogreg_iris_regions.png"]
    assert all(name in done.stdout and imread(work / name).std() > 0.01 for name in files)
