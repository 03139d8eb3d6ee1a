command: python keeping.py
workers_per_node: 2
restart: {max: 3, standby: true}
keep: {dir: state, every: 10m}
