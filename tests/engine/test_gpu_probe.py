"""Asking a live Ray node about its GPUs. They are logical ones, and torch in the probing task is told of a card."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
from types import SimpleNamespace
import ray, torch
from rebe_core.engine.on_ray import machines
from rebe_core.engine.on_ray.executor import embedded_ray
from rebe_core.engine.planning import resources

def beside_a_card():
    torch.cuda.device_count = lambda: 2
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="A100", total_memory=80 * 2**30, major=8, minor=0)
    return resources.probe_gpus()

def broken():
    raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

with embedded_ray():
    busy = ray.util.placement_group([{"CPU": 1, "GPU": 2}])
    ray.get(busy.ready())
    for machines.probe_gpus, device in ((beside_a_card, "auto"), (beside_a_card, "cpu"), (broken, "auto")):
        (node,) = machines.cluster_nodes(device)
        print(node.gpu_memory // 2**30)
"""


@pytest.mark.slow
@pytest.mark.ray
def test_a_busy_node_tells_its_gpus_memory_and_one_that_cannot_is_sized_by_its_type():
    resources = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1, "GPU": 2, "accelerator_type:A100": 1}'}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, env=os.environ | resources)
    assert printed.split() == ["80", "39", "39"]
