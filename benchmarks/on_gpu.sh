#!/usr/bin/env bash
# Runs the tests, and then the GPU's benchmarks even if one failed: benchmarks/on_gpu.sh DATA
# It uses the Python on the PATH, which needs ".[dev]". DATA holds grocery/ and cifar10/.
set -uo pipefail
data=$(realpath "${1:?name the folder of the data sets}")
cd "$(dirname "$0")/.."
OMP_NUM_THREADS=1 python -m pytest -q -n auto --maxprocesses 12 --dist loadfile
tests=$?
python -m benchmarks gpu-training gpu-speed --root "$data" && exit "$tests"
