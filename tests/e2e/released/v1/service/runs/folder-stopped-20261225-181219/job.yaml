version: 1
name: "folder-stopped"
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
  name: allreduce
  transport: "auto"
script_hook: keep
restart:
  max: 0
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
