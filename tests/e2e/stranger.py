"""A plain client of a job's own store, which has no secret."""

import datetime
import json

import torch.distributed as dist

PUBLIC_QUEUE = "ddpd-leader"
HELLO, STOP, SWITCH_REQUEST = 0, 3, 7  # the kinds of message


class Stranger:
    def __init__(self, port):
        timeout = datetime.timedelta(seconds=30)
        self.store = dist.TCPStore("127.0.0.1", port, timeout=timeout, wait_for_workers=False)

    def say(self, kind, fields, sequence=0, signature=()):
        self.store.queue_push(
            PUBLIC_QUEUE, json.dumps(["stranger", sequence, kind, fields, *signature])
        )

    def say_hello(self, **fields):
        hook = "{name: allreduce}"
        hello = {
            "job_id": "job",
            "nodes": 3,
            "min_nodes": 2,
            "lost_after": 30.0,
            "host": "stranger",
        }
        hello |= {
            "script_hook": "keep",
            "configured_hook": hook,
            "active_hook": hook,
            "daemon": "x",
        }
        self.say(HELLO, hello | fields)
        return json.loads(self.store.queue_pop("stranger"))[3]


def alone_in_elastic_job(port, folder):
    """Returns the keys for an authenticated job of one node that a stranger can reach."""
    rendezvous = {"endpoint": f"127.0.0.1:{port}", "node_rank": 0, "last_call": 0}
    return {"nodes": "1:2", "rendezvous": rendezvous | {"secret_file": str(folder / "secret")}}
