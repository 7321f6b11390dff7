#!/bin/sh
# sbatch --gres=gpu:1 install/slurm.sh ape demo pong --steps 5e7
# It takes the arguments of `rbi train`. Before its time is up, the job saves and requeues itself.
#SBATCH --job-name=rbi
#SBATCH --cpus-per-task=16
#SBATCH --time=1-00:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# A requeued job keeps its id, so the same command resumes the run.
run=${RBI_BASE_DIR:-$HOME/data/rbi}/results/slurm-${SLURM_JOB_ID:?Submit this with sbatch.}
"${RBI:-rbi}" train --run-dir "$run" "$@" &
learner=$!

warned=
trap 'warned=1; kill -USR1 "$learner"' USR1
# After a pre-emption Slurm requeues the job itself, and after scancel it must not be requeued.
trap 'kill -TERM "$learner"' TERM

# A trapped signal makes `wait` return early, so wait again until the learner has exited.
wait "$learner"
code=$?
while kill -0 "$learner" 2>/dev/null; do
    wait "$learner"
    code=$?
done

# Exit code 0 means finished, and 1 and 2 are errors that would only recur.
if [ -n "$warned" ] && [ "$code" -ge 3 ]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
