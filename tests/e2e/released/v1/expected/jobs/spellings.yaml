version: 1
name: "spellings"
command: ["python", "train.py", "--note", "two words", "and more"]
workdir: "/srv/example/jobs"
env:
  A: "1e-3"
  B: "1e-3"
workers_per_node: 2
rendezvous:
  timeout: 600s
  lost_after: 30s
  standalone: true
role: "default"
numa_binding: none
virtual_local_rank: false
backend: auto
hook:
  name: fp16
  transport: "auto"
script_hook: fail
restart:
  max: 0
  backoff: 1s
  standby: false
stop_grace: 30s
stop_signals: [SIGUSR1, SIGUSR2]
stall:
  warn_after: never
  fail_after: never
console:
  local_ranks: [0, 1]
  redirects: "0"
  tee: "0"
  prefix: "[rank ${rank}] "
metrics:
  listen: "127.0.0.1:9500"
  per_bucket: false
  linger: 0s
runs_dir: "/srv/example/runs"
