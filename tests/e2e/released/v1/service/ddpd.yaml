version: 1
jobs_dir: folder
state_dir: state
runs_dir: runs
socket: control.sock
metrics: {listen: "127.0.0.1:0", expire_after: 10m}
slots: {workers: 4, gpus: [0, 1, 2, 3]}
logs: {max_size: 2MiB, max_files: 3}
retention: {max_runs: 50, max_age: 90d}
