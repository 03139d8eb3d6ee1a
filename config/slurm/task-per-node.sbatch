#!/bin/bash
# One task on each node, where ddpd starts a worker for each GPU. It is torchrun's layout.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8

# Since SLURM 22.05, srun does not take --cpus-per-task from the allocation.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ddpd run --nproc-per-node=auto train.py "$@"
