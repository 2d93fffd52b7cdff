#!/usr/bin/env bash
# Installs what is missing, trains on the bundled digits and compares the heads.
set -euo pipefail
source "$(dirname "$0")/setup.sh" .
exec openset demo "$@"
