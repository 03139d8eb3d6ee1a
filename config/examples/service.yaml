# For `ddpd serve`. Every key may be left out.
state_dir: ddpd-state
metrics: {listen: "127.0.0.1:9477", expire_after: 5m}
slots: {workers: 8, gpus: auto}
logs: {max_size: 100MiB, max_files: 5}
retention: {max_runs: 1000, max_age: 30d}
