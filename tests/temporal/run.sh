#!/bin/sh
# Runs the Temporal tests: tests/temporal/run.sh PYTHON [pytest arguments]
set -eu
python=${1:?give the python of a venv with backout[test] installed}
shift
root=$(cd "$(dirname "$0")/../.." && pwd)

if ! command -v temporal >/dev/null; then
    tools=$root/.tools/temporal
    if [ ! -x "$tools/bin/temporal" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "These tests need the temporal command. Put it on PATH, or install micromamba to have it fetched." >&2
            exit 1
        fi
        micromamba create --yes --quiet --root-prefix "$root/.tools/mamba" --prefix "$tools" \
            --override-channels --channel conda-forge temporalio-cli
    fi
    PATH=$tools/bin:$PATH
fi

exec "$python" -m pytest -o pythonpath="$root/tests $root/tests/temporal" "$root/tests/temporal" "$@"
