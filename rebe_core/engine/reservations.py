"""The placement groups of an actor pool's gangs, one for each leader: the actor that relays to a gang.

Only the driver makes them. A leader runs on for a moment after Ray has declared it dead, so a group of its own making
could appear after the last removal, and hold or summon a machine until the job ends.
"""

import time
from collections.abc import Set
from contextlib import suppress

import ray
from ray.util.placement_group import PlacementGroup

from rebe_core.planning.placement import Placement

POLL_INTERVAL_S = 0.2


class Reservations:
    def __init__(self, pool_id: str, placement: Placement) -> None:
        self._prefix, self._placement = _prefix(pool_id), placement
        self._served: set[str] = set()

    def keep_for(self, leaders: Set[str]) -> None:
        """Give each of these actors a group, and remove all others."""
        if self._placement.ranks == 1:
            return
        # By name, so that a group whose making was cut short by Ctrl-C is found too.
        wanted = {self._prefix + leader for leader in leaders}
        for key, group in ray.util.placement_group_table().items():
            if group["name"].startswith(self._prefix) and group["name"] not in wanted and group["state"] != "REMOVED":
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(key)))
        for name in wanted - self._served:
            ray.util.placement_group(self._placement.bundles, "STRICT_PACK", name=name)
            self._served.add(name)


def own_group(pool_id: str) -> PlacementGroup:
    """Return the calling leader's placement group, once it exists and has a machine."""
    name = _prefix(pool_id) + ray.get_runtime_context().get_actor_id()
    while True:
        with suppress(ValueError):  # Not made yet.
            if (group := ray.util.get_placement_group(name)).wait(60):
                return group
        time.sleep(POLL_INTERVAL_S)


def _prefix(pool_id: str) -> str:
    return f"rebe-{pool_id}-"
