# An ordinary DDP script on two workers.
name: digits
command: [python, digits.py, --epochs, 30]
workers_per_node: 2
