"""A communication hook that records a span of its own, beside the timing that every hook gets."""

import torch
import torch.distributed as dist

from ddpd import HookState


def timed_allreduce(
    state: HookState, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    gradients = bucket.buffer().div_(state.process_group.size())
    key = state.get_key(bucket.index())
    state.cref.record_start("hook", key, f"{state.cref.backend}_allreduce")

    def finish(summed: torch.futures.Future[list[torch.Tensor]]) -> torch.Tensor:
        state.cref.record_end("hook", key)
        return summed.value()[0]

    work = dist.all_reduce(gradients, group=state.process_group, async_op=True)
    return work.get_future().then(finish)
