# Shared by .ci/run and experiments/benchmark.sh.

# environment FOLDER PYTHON PIP_ARGUMENTS...
environment() {
    "$2" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --upgrade "${@:3}" >&2
}
