"""One sweep three times: with the model loaded here, through llama-server, and with that server killed midway.

The run fails unless the scores agree within 0.02, the leans within 0.003, and the two served runs in every prediction.
"""

import argparse
import tempfile
import threading
from pathlib import Path

import numpy as np

import rebe_core
from benchmarks.local_cluster import wait_until
from benchmarks.servers import EXACT_LLAMA_CPP, llama_server, write_gguf
from benchmarks.workloads import MODEL
from rebe_core.data.task import label_scores

SWEEP = {"selectors": ["zero-shot", "random"], "k": 16, "seeds": 2, "test_size": 224, "native_bias": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="of the Llama family")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        runs = {"local": rebe_core.sweep(SWEEP | {"models": model, "device": "cpu"}, out=folder / "local")}
        with llama_server(write_gguf(model, folder / "model.gguf"), *EXACT_LLAMA_CPP, "-np", 4, "-c", 8192) as server:

            def restart() -> None:
                wait_until(lambda: len([*folder.glob("restarted/predictions/*.parquet")]) > 3, 3600)
                server.kill()
                server.start()

            served = SWEEP | {"models": {"name": model, "endpoint": server.endpoint}}
            runs["served"], first = rebe_core.sweep(served, out=folder / "served"), server.process.pid
            threading.Thread(target=restart, daemon=True).start()
            runs["restarted"] = rebe_core.sweep(served, out=folder / "restarted")
            failed = server.process.pid == first
        for names in (("local", "served"), ("served", "restarted")):
            a, b = (runs[name].predictions for name in names)
            score = np.abs(label_scores(a) - label_scores(b)).max()
            lean = np.nanmax(np.abs(np.subtract(*(runs[name].metrics["lean"].to_numpy() for name in names))))
            changed = int(np.sum(a["prediction"].to_numpy() != b["prediction"].to_numpy()))
            print(
                f"{', '.join(names)}: scores within {score:.1e}, leans within {lean:.1e}, {changed} of {len(a)} differ"
            )
            failed |= not (score <= 0.02 and lean <= 0.003) or (changed > 0 and "restarted" in names)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
