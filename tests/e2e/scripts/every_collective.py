"""Calls each of c10d's collectives on 2 ranks, and checks the results and the Works."""

import datetime
import threading
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

dist.init_process_group("gloo")
rank = dist.get_rank()
peer = 1 - rank
each = dist.new_group(group_desc="each")


def values(count=4):
    return torch.full((count,), rank + 1.0)


dist.all_reduce(summed := values(), group=each)
assert summed.tolist() == [3] * 4
dist.all_gather([values(), values()], values(), group=each)
dist.all_gather_into_tensor(values(8), values(), group=each)
dist.reduce_scatter_tensor(values(), values(8), group=each)
dist.broadcast(values(), 0, group=each)
dist.reduce(values(), 0, group=each)
dist.gather(values(), [values(), values()] if rank == 0 else None, group=each)
dist.scatter(values(), [values(), values()] if rank == 0 else None, group=each)
dist.all_to_all_single(values(), values(), group=each)
dist.barrier(each)
dist.monitored_barrier(each)
pair = [dist.P2POp(op, values(), peer, each) for op in (dist.isend, dist.irecv)]
for work in dist.batch_isend_irecv(pair):
    work.wait()
assert (functional.all_reduce(values(), "sum", each) + 0).tolist() == [3] * 4
if torch._C._dispatch_has_kernel_for_dispatch_key("c10d::allreduce_", "Meta"):
    dist.all_reduce(torch.empty(4, device="meta"), group=each)  # it is only traced

# A Work does all that it does without ddpd.
future = dist.all_reduce(values(), async_op=True).get_future()
assert future.wait()[0].tolist() == [3] * 4
work = dist.all_reduce(values(), async_op=True)
assert work.wait()
assert work.is_completed()
assert work.result()[0].tolist() == [3] * 4
if rank == 0:
    assert dist.recv(values()) == 1
else:
    dist.send(values(), 0)
with functional.allow_inflight_collective_as_graph_input_ctx():
    dist.all_reduce(values(), async_op=True).wait()
    assert torch._C._distributed_c10d._get_work_registry_size() == 0

late, hidden, background = (dist.new_group(group_desc=d) for d in ("late", "hidden", "background"))
dist.barrier()
time.sleep(rank)
dist.all_reduce(values(), group=late)

work = dist.all_reduce(values(), group=hidden, async_op=True)
while not work.is_completed():
    time.sleep(0.01)
time.sleep(1)
work.wait()

time.sleep(rank)
thread = threading.Thread(target=dist.all_reduce, args=[values()], kwargs={"group": background})
thread.start()
thread.join()

for _ in range(80):
    dist.barrier(dist.new_group())

unanswered = dist.new_group()
if rank == 0:
    try:
        dist.irecv(values(), 1, group=unanswered).wait(datetime.timedelta(milliseconds=50))
    except RuntimeError:
        print("timed out")
dist.barrier()
