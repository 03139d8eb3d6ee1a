version: 1
name: "two-nodes"
command: ["sh", "train.sh"]
workdir: "/srv/example"
env:
  {}
workers_per_node: 1
nodes: 2
rendezvous:
  endpoint: "127.0.0.1:29400"
  node_rank: 0
  timeout: 10s
  lost_after: 4s
  standalone: false
role: "default"
numa_binding: none
virtual_local_rank: false
backend: auto
hook:
  name: fp16
  transport: "process_group"
script_hook: fail
restart:
  max: 1
  backoff: 1s
  standby: false
stop_grace: 1s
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
  listen: "127.0.0.1:0"
  per_bucket: false
  linger: 0s
runs_dir: "/srv/example/runs"
