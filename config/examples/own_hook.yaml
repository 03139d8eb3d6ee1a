# A hook written in Python, on a script that does not know about it.
name: own-hook
command: [python, digits.py, --epochs, 10]
env: {OMP_NUM_THREADS: 1}
workers_per_node: 2
hook:
  name: python
  function: "own_hook:timed_allreduce"
