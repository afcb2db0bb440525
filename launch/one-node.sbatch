#!/bin/bash
# One run on one node. With dolmpi's environment active:  sbatch launch/one-node.sbatch spec.toml
# Keep the last three #SBATCH lines and the exec: with them the job saves, requeues and carries on.
#SBATCH --job-name=dolmpi
#SBATCH --nodes=1
#SBATCH --ntasks=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your site's modules here.
exec dolmpi submit --here --launcher mpirun "$@"
