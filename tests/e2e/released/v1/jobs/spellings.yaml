# The looser ways to write things.
command: python train.py --note 'two words' "and more"
env: {A: &shared 1e-3, B: *shared}
workers_per_node: "2"
rendezvous: {standalone: yes}
hook: FP16
stop_signals: SIGUSR1,usr2
stall: {warn_after: never}
console: {local_ranks: "0,1"}
metrics: {listen: 9500}
