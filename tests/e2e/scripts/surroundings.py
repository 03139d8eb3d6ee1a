"""Prints what a script can see of how it was started, then waits to be killed."""

import sys

was_imported = "torch" in sys.modules

import json  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from common import step  # noqa: E402

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
step(model)
main = sys.modules["__main__"]
seen = {
    "argv": [sys.argv, sys.orig_argv],
    "path": sys.path,
    "main": [
        __name__,
        main.__file__,
        str(main.__spec__ and main.__spec__.name),
        sorted(vars(main)),
    ],
    "cwd": os.getcwd(),
    "signals": [str(signal.getsignal(s)) for s in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)],
    "cuda": torch.cuda.is_initialized(),
}
print("seen", json.dumps([was_imported, dict(os.environ), seen]))
signal.pause()
