version: 1
name: "every key"
command: ["python", "-u", "train.py", "--epochs", "3", "--seed", "007", "two words", "${local_rank}"]
workdir: "/srv/example"
env:
  EMPTY: ""
  GREETING: "grüß: dich"
  OMP_NUM_THREADS: "4"
  SEED: "007"
workers_per_node: 2
nodes: 2
rendezvous:
  endpoint: "[::1]:29411"
  node_rank: 1
  id: "experiment-7"
  local_address: "::1"
  timeout: 90s
  lost_after: 45s
  standalone: false
role: "trainer"
numa_binding: core-complex
virtual_local_rank: true
backend: gloo
hook:
  name: powersgd
  rank: "256"
  start_step: "1000000000"
  min_compression_rate: "1.5"
  seed: "4294967295"
  transport: "process_group"
script_hook: override
restart:
  max: 3
  backoff: 0.25s
  standby: true
stop_grace: 0.5s
stop_signals: [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU]
stall:
  warn_after: 7200s
  fail_after: 604800s
  include_script: true
console:
  local_ranks: [0, 1]
  redirects: "3"
  tee: "0:1,1:3"
  prefix: "${hostname} ${role_name} ${rank} ${local_rank}: "
metrics:
  listen: "[::1]:9500"
  per_bucket: true
  linger: 30s
  discovery_dir: "/srv/example/jobs/targets"
  push: "http://gateway.invalid:9091"
runs_dir: "/srv/example/elsewhere"
