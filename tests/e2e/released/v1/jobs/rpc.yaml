command: python train.py
hook: {name: rpc, servers: 64, reduce: on_arrival, transport: shm}
