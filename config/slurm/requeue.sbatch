#!/bin/bash
# A job that outlasts its time limit and preemption.
#
# Two minutes before the limit the workers get USR1, save, and exit with 0, and this script requeues
# the job. Under preemption or `scontrol requeue` they get TERM and save, and SLURM requeues it.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -e

srun ddpd run --max-restarts=3 resumable.py "$@"
[ -e finished ] || scontrol requeue "$SLURM_JOB_ID"
