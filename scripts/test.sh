#!/usr/bin/env bash
# Installs what is missing and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" '.[dev]'
# The tests are too small to use threads well, so each core runs its own share of them.
OMP_NUM_THREADS=1 exec python -m pytest -n auto --maxprocesses 4 --dist loadfile "$@"
