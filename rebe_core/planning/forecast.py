"""A dry run's account of the machines that its work would take."""

from collections.abc import Sequence
from typing import Any

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.config.schema import ResourceConfig
from rebe_core.errors import UserError
from rebe_core.planning.rates import STAND_IN
from rebe_core.planning.resources import Node, place, place_on_gpus
from rebe_core.planning.sizing import OVERHEAD_BYTES, SHARE_OF_PEAK, USABLE_SHARE, Requirements
from rebe_core.scoring.routes import excluded_routes, expected_route
from rebe_core.wording import counted, listing

ROUTE_COSTS = {
    "packed": "Each distinct prefix is computed once.",
    "cached": "A shared context is computed once. It takes up to a quarter more than the tokens counted.",
    "plain": "Each label of each prompt takes a whole forward pass, which the tokens count.",
}
ASSUMPTIONS = (
    f"Memory is a rank's weights, cache and activations and {OVERHEAD_BYTES / GIB:.0f} GiB more, within "
    f"{USABLE_SHARE:.0%} of a GPU. GPU-hours assume {SHARE_OF_PEAK['alone']:.0%} of its peak rate, or "
    f"{SHARE_OF_PEAK['gang']:.0%} in a gang, and leave out starting machines and loading models, which can take longer "
    "than the work. Neither has been checked on a GPU."
)


def forecast(
    jobs: Sequence[tuple[Requirements, int]], asked: ResourceConfig, nodes: Sequence[Node]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a row for each job on GPUs, and notes. A job's tokens are counted as those of forward passes."""
    rows, notes = [], []
    for needs, tokens in jobs:
        if not needs.train_tokens:
            notes.append(_route_note(needs))
        try:
            if needs.device == "cuda":
                rows.append(_row(needs, tokens, asked, nodes))
            else:
                actors, _, _, ranks, *_ = place(needs, asked, nodes)
                copies = counted(actors, "actor") + (f" of {ranks} ranks" if ranks > 1 else "")
                notes.append(f"{needs.title}: {needs.dtype} on CPUs, up to {copies}.")
        except UserError as error:  # The plan may be meant for another machine.
            notes.append(f"This cannot run here. {error}")
    if any(row["gpu"] not in GPUS for row in rows):
        notes.append(f"A GPU of unknown type is given the speed of an {STAND_IN}.")
    if any(row["gpu_gib"] is None for row in rows):
        notes.append("The GPUs' memory is not known, so each model is taken to fit on one. Set resources.gpu.")
    return rows, list(dict.fromkeys([*notes, ASSUMPTIONS] if rows else notes))


def _route_note(needs: Requirements) -> str:
    workload = needs.shape, needs.longest, needs.batch_tokens
    route, reasons = expected_route(*workload), listing(dict.fromkeys(excluded_routes(*workload).values()))
    advice = " Lower k to stay within that." if needs.past_rotary_switch else ""
    return f"{needs.title}: route '{route}'{f', since {reasons}' if reasons else ''}. {ROUTE_COSTS[route]}{advice}"


def _row(needs: Requirements, tokens: int, asked: ResourceConfig, nodes: Sequence[Node]) -> dict[str, Any]:
    placement, node = place_on_gpus(needs, asked, nodes)
    needs, gpu = needs.halved(placement.halvings), asked.gpu if isinstance(asked.gpu, str) else node.accelerator
    memory = needs.memory(placement.ranks)
    return {
        "model": needs.title,
        "job": "training" if needs.train_tokens else "scoring",
        "dtype": needs.dtype,
        "gpu": gpu,
        "gpu_gib": node.gpu_memory and node.gpu_memory / GIB,
        "gpus": placement.ranks * placement.gpus,
        "copies": placement.actors,
        "batch_tokens": needs.train_tokens or needs.batch_tokens,
        "gib_per_gpu": memory.total / GIB,
        "weights_gib": memory.weights / GIB,
        "gpu_hours": needs.gpu_hours(tokens, GPUS.get(gpu or STAND_IN, GPUS[STAND_IN]), placement.ranks),
    }
