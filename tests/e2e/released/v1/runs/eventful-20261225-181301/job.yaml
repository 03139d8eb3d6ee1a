version: 1
name: "eventful"
command: ["python", "train.py", "--epochs", "3"]
workdir: "/srv/example"
env:
  SEED: "007"
workers_per_node: 2
rendezvous:
  timeout: 600s
  lost_after: 30s
  standalone: false
role: "default"
numa_binding: none
virtual_local_rank: false
backend: auto
hook:
  name: int8
  transport: "shm"
script_hook: fail
restart:
  max: 1
  backoff: 0.1s
  standby: false
stop_grace: 1s
stop_signals: []
stall:
  warn_after: 2s
  fail_after: 6s
console:
  local_ranks: []
  redirects: "0"
  tee: "0"
  prefix: "[rank ${rank}] "
metrics:
  listen: "127.0.0.1:0"
  per_bucket: true
  linger: 0s
runs_dir: "/srv/example/runs"
