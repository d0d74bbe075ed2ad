#!/usr/bin/env bash
# Installs what the tests need and runs them all. Arguments go to pytest: `scripts/test.sh -k softmax`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

need_test_tools
make -s -j"$(nproc)" all unit-tests
"$PYTHON" -m pytest -n "$(nproc)" --dist worksteal "$@"
