version: 1
name: "submitted-resumes"
command: ["sh", "-c", "echo \"$GREETING $SEED\"; until [ -e go ]; do sleep 0.02; done"]
workdir: "/srv/example/service"
env:
  SEED: "007"
workers_per_node: 1
rendezvous:
  timeout: 600s
  lost_after: 30s
  standalone: false
role: "default"
numa_binding: none
virtual_local_rank: false
backend: auto
hook:
  name: powersgd
  rank: "8"
  start_step: "10"
  min_compression_rate: "2"
  seed: "0"
  transport: "auto"
script_hook: fail
restart:
  max: 1
  backoff: 1s
  standby: false
stop_grace: 30s
stop_signals: []
stall:
  warn_after: 60s
  fail_after: never
console:
  local_ranks: []
  redirects: "0"
  tee: "0"
  prefix: "[rank ${rank}] "
metrics:
  listen: "127.0.0.1:9477"
  per_bucket: false
  linger: 0s
runs_dir: "/srv/example/service/runs"
