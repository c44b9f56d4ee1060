# Sourced by the other scripts. `use_environment NAME PIP_ARGUMENT...` makes the virtual environment
# .venv-NAME if it is missing or out of date, and puts it first on PATH. PYTHON chooses the Python.
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local folder="$project/.venv-$1" python="${PYTHON:-python3}" wanted
    shift
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "cachepipe needs Python 3.11 or later. Set PYTHON to one." >&2
        return 1
    fi
    wanted=$({ echo "$project" "$@"; "$python" -V; sed '/^\[tool\./,$d' "$project/pyproject.toml"; cat "$project/scripts/constraints.txt"; } | cksum)
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Setting up $folder" >&2
        "$python" -m venv --clear "$folder"
        (cd "$project" && "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2)
        echo "$wanted" >"$folder/installed"
    fi
    PATH="$folder/bin:$PATH"
}

use_test_environment() {
    use_environment test --constraint scripts/constraints.txt --editable ".[dev,torch,s3,hf,ray,deflate64]"
}
