#!/usr/bin/env bash
# Runs the tests, first installing what they need into .venv. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
install test
cd "$root"
exec "$venv/bin/python" -m pytest --numprocesses 2 --dist worksteal "$@"
