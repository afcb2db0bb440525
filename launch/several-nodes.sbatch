#!/bin/bash
# One run across nodes. With dolmpi's environment active:  sbatch launch/several-nodes.sbatch spec.toml
# Keep the last three #SBATCH lines and the exec: with them the job saves, requeues and carries on.
#SBATCH --job-name=dolmpi
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your site's modules here. The ranks start under srun, with the --mpi that suits the library.
exec dolmpi submit --here "$@"
