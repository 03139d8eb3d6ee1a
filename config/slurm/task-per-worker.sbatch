#!/bin/bash
# One task for each worker, which keeps the CPUs and GPUs that SLURM binds it to.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=2

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ddpd run train.py "$@"
