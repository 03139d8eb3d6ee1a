version: 1
name: every key
command: [python, -u, train.py, --epochs, 3, --seed, 007, "two words", "${local_rank}"]
workdir: ..
env: {OMP_NUM_THREADS: 4, SEED: 007, EMPTY: "", GREETING: "grüß: dich"}
workers_per_node: 2
nodes: 2
rendezvous:
  endpoint: "[::1]:29411"
  node_rank: 1
  id: experiment-7
  local_address: "::1"
  timeout: 1m30s
  lost_after: 45
  standalone: false
role: trainer
numa_binding: core-complex
virtual_local_rank: true
backend: gloo
hook:
  name: powersgd
  rank: 256
  start_step: 1000000000
  min_compression_rate: 1.5
  seed: 4294967295
  transport: process_group
script_hook: override
restart: {max: 3, backoff: 250ms, standby: true}
stop_grace: 0.5
stop_signals: [HUP, USR1, USR2, ALRM, XCPU, URG]
stall: {warn_after: 2h, fail_after: 7d, include_script: true}
console:
  local_ranks: [0, 1]
  redirects: 3
  tee: "0:1,1:3"
  prefix: "${hostname} ${role_name} ${rank} ${local_rank}: "
metrics:
  listen: "[::1]:9500"
  discovery_dir: targets
  linger: 30s
  push: http://gateway.invalid:9091
  per_bucket: true
runs_dir: ../elsewhere
