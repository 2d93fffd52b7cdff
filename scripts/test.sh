#!/usr/bin/env bash
# Installs what is missing and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" '.[dev]'
exec python -m pytest "$@"
