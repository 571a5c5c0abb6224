# Shared by .ci/run and experiments/benchmark.sh.

# Prints the path of the first of the given Python versions that is installed, on the PATH or under pyenv.
find_python() {
    local version candidate
    for version in "$@"; do
        for candidate in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            "$candidate" -c 'import sys, ensurepip; print(sys.executable)' 2>/dev/null && return
        done
    done
    echo "None of these Python versions is installed: $*" >&2
    return 1
}

# environment FOLDER PYTHON PIP_ARGUMENTS...
environment() {
    "$2" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --upgrade "${@:3}" >&2
}
