#!/usr/bin/env bash
# Runs dolmpi on this machine, first installing it and MPI into .venv if they are not there.
#
#   launch/laptop.sh reproduce -n 10
#   launch/laptop.sh run spec.toml -n 4
set -euo pipefail
source "$(dirname "$0")/setup.sh"
install
exec "$venv/bin/dolmpi" "$@"
