"""What torch says of a machine's GPUs, and whether it has kernels for them."""

import re
from typing import NamedTuple

import torch

from rebe_core.config.gpus import GPUS, PINNED_MIN_CAPABILITY
from rebe_core.errors import UserError, first_line


class GpuProbe(NamedTuple):
    """One machine's GPUs. If they differ, the memory and the compute capability are the least among them."""

    count_: int
    accelerator: str | None
    memory: int
    capability: int
    min_capability: int
    """The lowest compute capability for which that machine's torch has kernels."""


def probe_gpus() -> GpuProbe | None:
    """Return the GPUs that this process sees, or None if it sees none. Raise UserError if torch cannot use them."""
    try:
        gpus = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    except (RuntimeError, AssertionError) as error:  # A GPU is counted even if its driver is too old for torch.
        raise UserError(f"torch cannot use this machine's GPU: {first_line(error)} Or set device to cpu.") from error
    if not gpus:
        return None
    return GpuProbe(
        count_=len(gpus),
        accelerator=next((word for word in gpus[0].name.replace("-", " ").split() if word in GPUS), None),
        memory=min(gpu.total_memory for gpu in gpus),
        capability=min(10 * gpu.major + gpu.minor for gpu in gpus),
        min_capability=_min_capability(),
    )


def missing_kernels(name: str | None, probe: GpuProbe | None) -> str | None:
    """Return why torch cannot run on a GPU, or None. Without a probe, its machine is taken to have this torch."""
    if probe:
        capability, lowest = probe.capability, probe.min_capability
    elif name in GPUS:
        capability, lowest = GPUS[name].capability, _min_capability()
    else:
        return None
    if capability >= lowest:
        return None
    return (
        f"torch has no kernels for the {name or 'GPU'}: its compute capability is {capability / 10}, and this build of "
        f"torch needs {lowest / 10} or more. Use a newer GPU, set device to cpu, or install torch's CUDA 12.6 build on "
        "the driver and the workers."
    )


def _min_capability() -> int:
    """Return the lowest compute capability of this torch's kernels. A CPU build answers for the pinned CUDA build."""
    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return min(map(int, built), default=PINNED_MIN_CAPABILITY)
