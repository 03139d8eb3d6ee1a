"""Chooses the newest state that is fit to resume from, and gets it to every rank."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch.distributed as dist

from ddpd._keep import checkpoints, snapshot
from ddpd._keep.checkpoint_folder import CheckpointFolder
from ddpd._keep.exchange import Exchange
from ddpd._keep.handover import recency_of
from ddpd._keep.memory import Header
from ddpd._keep.notes import BEFORE_BACKWARD, Key, Note
from ddpd._keep.snapshot import Snapshot
from ddpd._keep.state import FAILED, TrainingState


@dataclasses.dataclass
class Source:
    snapshot: Snapshot | None
    boundary: int  # of the snapshot's note from which all ranks go on
    own_notes: dict[Key, Note]
    path: str | None  # of the checkpoint
    refused: list[str]  # complete only on rank 0
    furthest_step: int  # that any rank is known to have finished


def find(state: TrainingState, exchange: Exchange, folder: CheckpointFolder | None) -> Source:
    memory = state.memory
    notes = {k: note for k, note in state.notes.read_all().items() if k.attempt < state.attempt}
    header, refusal = memory.header(), memory.read_refusal()
    offer = {
        "node": memory.name,
        "header": header if header and header["attempt"] < state.attempt else None,
        "has_diverged": bool(header and memory.has_diverged(header["attempt"])),
        "notes": list(notes),
        "finished": [
            k for k, note in notes.items() if note.is_reached and k.boundary != BEFORE_BACKWARD
        ],
        "refusal": refusal,
        "has_given_up": bool(refusal) and refusal[1].startswith(FAILED),
    }
    plan = exchange.decide(offer, functools.partial(_plan, state))
    source = Source(None, plan["boundary"], notes, None, plan["refused"], plan["furthest_step"])
    chosen: Header | None = plan["header"]

    newer_than = chosen["step"] if chosen else -1
    if folder and (found := checkpoints.load(folder, newer_than, state, exchange, source.refused)):
        is_reader = state.rank == 0
        staged = (
            snapshot.write(found.replicated(), memory, memory.spare_area()) if is_reader else {}
        )
        source.snapshot = _distribute(state, exchange, staged, [0], plan["leaders"], commits=False)
        source.own_notes = found.complete(source.snapshot)
        source.boundary, source.path = 0, str(found.path)
    elif chosen:
        source.snapshot = _distribute(
            state, exchange, chosen, plan["holders"], plan["leaders"], commits=True
        )
    return source


def _plan(state: TrainingState, offers: list[dict[str, Any]]) -> dict[str, Any]:
    leaders = {offer["node"]: rank for rank, offer in reversed(list(enumerate(offers)))}
    headers = {rank: offers[rank]["header"] for rank in leaders.values() if offers[rank]["header"]}
    diverged = {offer["header"]["attempt"] for offer in offers if offer["has_diverged"]}

    keys = [[Key(*key) for key in offer["notes"]] for offer in offers]
    # A rank that has given up its notes may have gone further than they say.
    noted = [[] if offer["has_given_up"] else own for offer, own in zip(offers, keys, strict=True)]

    def why_unfit(header: Header) -> str | None:
        if header["attempt"] in diverged:
            return "the guard has found that its replicas differ"
        if header["script"] != state.script:
            return f"it is from the script {header['script']}"
        if (
            header["ranks_step_together"]
            and (rank := _first_rank_before(header, noted)) is not None
        ):
            return f"it has a step that rank {rank} had not begun, as if a collective was aborted"
        return state.why_foreign(header["signatures"])

    best = max(
        (one for one in headers.values() if not why_unfit(one)), key=recency_of, default=None
    )
    reasons = {(one["attempt"], why) for one in headers.values() if (why := why_unfit(one))}
    finished = [Key(*key) for offer in offers for key in offer["finished"]]
    if not best or best["attempt"] < state.attempt - 1:
        refusals = (tuple(offer["refusal"]) for offer in offers if offer["refusal"])
        reasons |= {refusal for refusal in refusals if refusal[0] == state.attempt - 1}
    boundary = 0
    if best:
        latest = Key(best["attempt"], best["step"], best["boundary"])
        of_attempt = [own for own in keys if any(key.attempt == latest.attempt for key in own)]
        if best["is_mid_step"] or all(latest in own for own in of_attempt):
            boundary = latest.boundary
    return {
        "header": best,
        "boundary": boundary,
        "leaders": sorted(leaders.values()),
        "holders": sorted(
            x for x in headers if best and recency_of(headers[x]) == recency_of(best)
        ),
        "refused": [f"the state of attempt {attempt}: {why}" for attempt, why in sorted(reasons)],
        "furthest_step": max(finished, default=Key(0, 0, 0)).step,
    }


def _first_rank_before(header: Header, keys_by_rank: list[list[Key]]) -> int | None:
    """Once NCCL has aborted a collective, a device runs on with unaveraged gradients."""
    for rank, keys in enumerate(keys_by_rank):
        own = [key for key in keys if key.attempt == header["attempt"]]
        if any(key.boundary == BEFORE_BACKWARD for key in own) and max(own).step < header["step"]:
            return rank
    return None


def _distribute(
    state: TrainingState,
    exchange: Exchange,
    header: Header,
    holders: list[int],
    leaders: list[int],
    commits: bool,
) -> Snapshot:
    """Sends it to one rank of each node that lacks it. Then all read it from their own node."""
    memory, source = state.memory, holders[0]
    members = [source, *(rank for rank in leaders if rank not in holders)]
    own = (memory.header() if commits else None) or header
    if len(members) > 1 or not commits:
        signed = snapshot.sign(memory, own) if state.rank == source else None
        header = exchange.decide(signed, lambda ranks: ranks[source])
    if len(members) > 1:
        if state.rank in members:
            index = members.index(state.rank)
            if index > 0:
                own = header | {"area": memory.spare_area()}
            store = vars(dist)["PrefixStore"]("gloo", exchange.store)
            snapshot.broadcast(memory, own, store, index, len(members))
            if commits and index > 0:
                memory.commit(own["area"], snapshot.verified(memory, own))
        exchange.barrier()
    committed = memory.header() if commits else None
    return snapshot.read(
        memory, committed or snapshot.verified(memory, header | {"area": memory.spare_area()})
    )
