# The C++ reference trainer, with sparse gradients on a parameter server.
name: trainer
command: ddpd-trainer --workload sparse --steps 300
workers_per_node: 2
hook: {name: sparse_rpc, servers: 1, reduce: batch}
restart: {max: 2, backoff: 1s}
stop_grace: 30s
metrics: {listen: "127.0.0.1:9477"}
