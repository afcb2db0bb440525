#!/bin/bash
# A run for each seed. With dolmpi's environment active:  sbatch launch/array.sbatch spec.toml
# Keep the last three #SBATCH lines and the exec: with them each run saves, requeues and carries on.
#SBATCH --job-name=dolmpi
#SBATCH --array=0-9
#SBATCH --ntasks=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your site's modules here.
seed=$SLURM_ARRAY_TASK_ID
exec dolmpi submit --here "$@" --set "seed=$seed" --out "runs/array-$SLURM_ARRAY_JOB_ID/seed-$seed"
