# Sourced by the other scripts: sets $venv to an environment that has dolmpi and an MPI library.
#
#   DOLMPI_MPI   openmpi (the default), mpich, or site for the MPI that is already installed
#   DOLMPI_VENV  where the environment lives (default: .venv in the checkout)
#   PYTHON       the interpreter that makes it (default: python3), 3.11 or newer

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mpi=${DOLMPI_MPI:-openmpi}
case $mpi in
openmpi) venv=$root/.venv ;;
mpich | site) venv=$root/.venv-$mpi ;;
*) echo "DOLMPI_MPI must be openmpi, mpich or site, not $mpi" >&2 && exit 2 ;;
esac
venv=${DOLMPI_VENV:-$venv}

# install [EXTRA...]: does nothing if it has been done for this pyproject.toml.
install() {
    local python=${PYTHON:-python3} extras stamp
    [[ $mpi == site ]] || set -- "$@" "$mpi"
    extras=$(IFS=, && echo "$*")
    stamp=$venv/installed-$extras
    cmp -s "$root/pyproject.toml" "$stamp" && return
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        { echo "dolmpi needs Python 3.11 or newer; name one with PYTHON=" >&2 && exit 2; }
    echo "installing dolmpi in $venv" >&2
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}
