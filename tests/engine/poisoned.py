"""A training worker that meets a CUDA error. Ray's workers import it by name, so it cannot stand in a test."""

import torch

from rebe_core.repairs.prompt_tuning.worker import TrainingWorker


def cuda_error(*_):
    raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def worker(flag, spec, placement, load):
    """The first process to go on from a checkpoint creates `flag`. Every later forward pass in it fails."""
    train = TrainingWorker(spec, placement, load)

    def work(checkpoint):
        if checkpoint[0].losses and not flag.exists():
            flag.touch()
            torch.nn.modules.module.register_module_forward_pre_hook(cuda_error)
            torch.cuda.empty_cache = cuda_error
        return train(checkpoint)

    return work
