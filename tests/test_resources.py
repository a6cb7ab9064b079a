import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebe_core import UserError
from rebe_core.config import ResourceConfig
from rebe_core.engine.resources import GIB, Node, choose_device, place

LAPTOP = Node(cpus=8, memory=16 * GIB)
HEAD = Node(cpus=0, memory=8 * GIB)
GPU_BOX = Node(cpus=32, gpus=4, gpu_memory=24 * GIB, count_=2)


@pytest.mark.parametrize(
    ("gib", "device", "asked", "nodes", "expected"),
    [
        (1, "cpu", {}, [LAPTOP], (1, 8, 0)),
        (1, "cpu", {"actors": 3}, [LAPTOP], (3, 2, 0)),
        (1, "cpu", {"cpus_per_actor": 2}, [LAPTOP], (4, 2, 0)),
        (6, "cpu", {"cpus_per_actor": 2}, [LAPTOP], (2, 2, 0)),
        (1, "cpu", {}, [HEAD, Node(cpus=64, memory=256 * GIB)], (8, 8, 0)),
        (200, "cpu", {}, [Node(cpus=64, memory=256 * GIB)], (1, 64, 0)),
        (13, "cuda", {}, [HEAD, GPU_BOX], (8, 1, 1)),
    ],
)
def test_placement(gib, device, asked, nodes, expected):
    assert place("m", gib * GIB, device, ResourceConfig(**asked), nodes) == expected


@pytest.mark.parametrize(
    ("gib", "device", "asked", "nodes", "message"),
    [
        (1, "cuda", {}, [LAPTOP], "no GPU"),
        (1, "cpu", {}, [HEAD], "largest machine has 0"),
        (20, "cpu", {}, [LAPTOP], "21 GiB.*machine has 16"),
        (130, "cuda", {}, [GPU_BOX], "131 GiB.*GPU has 24"),
        (6, "cpu", {"actors": 3}, [LAPTOP], "room for 2"),
        (1, "cuda", {"actors": 9}, [GPU_BOX], "room for 8"),
    ],
)
def test_impossible_requests(gib, device, asked, nodes, message):
    with pytest.raises(UserError, match=message):
        place("m", gib * GIB, device, ResourceConfig(**asked), nodes)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.data())
def test_what_is_placed_can_be_scheduled(sizes, data):
    actors = data.draw(st.none() | st.integers(1, sum(sizes)))
    placement = place("m", GIB, "cpu", ResourceConfig(actors=actors), [Node(cpus) for cpus in sizes])
    assert (actors or 1) <= placement.actors <= sum(cpus // placement.cpus for cpus in sizes)


def test_a_head_without_gpus_does_not_decide_the_device():
    assert [choose_device("auto", nodes) for nodes in ([HEAD, GPU_BOX], [LAPTOP])] == ["cuda", "cpu"]
