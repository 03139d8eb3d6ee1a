"""Makes its process group, and makes it again once the file `go` exists."""

import os
import time

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
dist.destroy_process_group()
print("has met", flush=True)
while not os.path.exists("go"):
    time.sleep(0.02)
dist.init_process_group("gloo")
