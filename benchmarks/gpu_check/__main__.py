"""Check scoring, generation, repairs and training on this machine's GPU against plain forward passes, and time them.

It needs only torch, transformers and PEFT, and downloads nothing: the models have published shapes, fewer layers and
random weights. Without a GPU it runs at a small size. The exit code is 1 if any check fails.
"""

import argparse
import math
import platform
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import peft
import torch
import transformers

from benchmarks.gpu_check.checks import TOLERANCES, Case, Result
from benchmarks.gpu_check.inputs import ARCHITECTURES, SIZES
from benchmarks.gpu_check.timing import matmul_rate, peak_gib, seconds_of, useful_work
from rebe_core.models.local.loading import LanguageModel

COLUMNS = "{:<6}{:<10}{:<38}{:>9}{:>11}{:>11}{:>13}{:>10}"


def run_check(name: str, check: Callable[[], Result], model: LanguageModel, flop_rate: float) -> bool:
    """Print one check's line, and return whether it passed."""
    dtype, device, speed = str(model.module.dtype).removeprefix("torch."), model.device, ["", ""]
    try:
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        result = check()
        if result.timed:
            seconds, (tokens, flops) = seconds_of(result.timed, device), useful_work(model, result.timed_requests)
            speed = [f"{tokens / seconds:,.0f}", f"{result.passes * flops / seconds / flop_rate:.1%}"]
        figures = [f"{result.error:.1e}", f"{result.tolerance:.1e}", *speed, f"{peak_gib(device):.1f}"]
        passed = result.error <= result.tolerance < math.inf  # False for a NaN in either.
    except Exception:  # Whatever stopped this check, the others may still tell something.
        traceback.print_exc()
        passed, figures = False, ["raised", "", "", "", ""]
    print(COLUMNS.format("ok" if passed else "FAIL", dtype, name, *figures), flush=True)
    return passed


def run_case(case: Case, backend: str, flop_rates: dict[torch.dtype, float]) -> list[bool]:
    """Run all of a case's checks in every dtype, and return whether each passed."""
    print(COLUMNS.format("", "dtype", "check", "error", "tolerance", "tokens/s", "of matmul", "peak GiB"), flush=True)
    case.oracles  # noqa: B018  They are computed before a model takes the memory.
    passed = []
    for model in case.loaded(backend):
        passed += [run_check(name, check, model, flop_rates[model.module.dtype]) for name, check in case.checks(model)]
        del model
    return passed


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=SIZES, help="default: full on a GPU, small on a CPU")
    parser.add_argument("--layers", type=int, help="default: 4 at the full size, 2 at the small one")
    parser.add_argument("--models", nargs="+", choices=ARCHITECTURES, default=list(ARCHITECTURES))
    parser.add_argument("--backend", choices=["deepspeed", "transformers"], help="default: the one that a job takes")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be at least 1")
    began, device = time.perf_counter(), torch.device(options.device)
    size = options.size or ("full" if device.type == "cuda" else "small")
    layers = options.layers or SIZES[size].layers
    backend = options.backend or ("deepspeed" if device.type == "cuda" and find_spec("deepspeed") else "transformers")

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"NO GPU: {platform.machine()} CPU"
    print(", ".join([hardware, *(f"{module.__name__} {module.__version__}" for module in (torch, transformers, peft))]))
    flop_rates = {dtype: matmul_rate(SIZES[size].matmul_size, dtype, device) for dtype in TOLERANCES}
    print("Plain matmul:", ", ".join(f"{rate / 1e12:.3g} TFLOP/s in {dtype}" for dtype, rate in flop_rates.items()))
    print("Tokens and FLOPs count a shared prefix once, whatever the route computes.")

    passed: list[bool] = []
    for name in options.models:
        print(f"\n{name}, {size} size, {layers} layers, loaded by {backend}", flush=True)
        try:
            passed += run_case(Case(ARCHITECTURES[name], size, layers, device), backend, flop_rates)
        except Exception:
            traceback.print_exc()
            print(f"FAIL  {name} could not be built, or its oracle raised")
            passed.append(False)
    print(f"\n{sum(passed)} of {len(passed)} checks passed on {hardware} in {time.perf_counter() - began:.0f} s.")
    if device.type == "cuda" and not all(passed):
        print("A CUDA error fails every later check in its process. Run the later models alone, with --models.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
