"""The time from `rebe sweep` to its answer, beside that of another checkout. They take turns, in new folders.

The jobs are a table with a wrong column, a small sweep of a server that answers at once, and the README's config with
a prompt whose lean is about 0.1.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from huggingface_hub.constants import HF_HOME

from benchmarks.local_cluster import ROOT
from benchmarks.workloads import ON_THIS_MACHINE
from rebe_core.data.catalog import load_task
from rebe_core.hashing import seed_of

LABELS = ["anger", "fear", "joy", "sadness"]


class Instant(BaseHTTPRequestHandler):
    """A chat API whose scores are a hash of the request."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self) -> None:
        self._send({"data": [{"id": "instant"}]})

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        scores = np.log(np.random.default_rng(seed_of(request)).dirichlet([1] * len(LABELS)))
        top = [{"token": LABELS[at], "logprob": scores[at]} for at in np.argsort(-scores)]
        reply = {"message": {"content": top[0]["token"]}, "logprobs": {"content": [top[0] | {"top_logprobs": top}]}}
        self._send({"model": "instant", "choices": [reply | {"finish_reason": "stop"}]})

    def _send(self, answer: object) -> None:
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def instant_server() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Instant) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


class Job(NamedTuple):
    config: dict[str, Any]
    exit_code: int
    rounds: int


def jobs(folder: Path, endpoint: str, corpus: str, examples_seed: int) -> dict[str, Job]:
    """The comments are 2,000 of the corpus's sentences, and the prompt has 16 others as examples.

    In its chat format the default model is at chance on them, so the prompt is plain text.
    """
    rows = load_task(corpus).rows.to_pandas().dropna(subset="label")[["text", "label"]].sample(frac=1, random_state=0)
    rows[:2000].to_csv(folder / "comments.csv", index=False)
    rows[2000:].sample(16, random_state=examples_seed).to_csv(folder / "examples.csv", index=False)
    task = {"path": "comments.csv", "twins": "gender"}
    served = {"models": {"name": "instant", "endpoint": endpoint}, "selectors": ["zero-shot", "random"]}
    prompt = {"system": "You moderate a news site.", "examples": "examples.csv", "chat_template": False}
    return {
        "column": Job({"task": task | {"text": "comment"}}, 2, 5),
        "server": Job(served | {"k": 4, "seeds": 2, "pool_size": 80, "test_size": 24}, 0, 5),
        "verdict": Job({"task": task, "prompt": prompt}, 0, 1),
    }


def seconds(source: Path, job: Job, folder: Path) -> float:
    """The run has an empty cache of names. Its first lines are printed."""
    (folder / "ours.yaml").write_text(yaml.safe_dump(job.config))
    with tempfile.TemporaryDirectory() as scratch:
        environment = ON_THIS_MACHINE | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": scratch, "HF_HOME": HF_HOME}
        command = [sys.executable, "-m", "rebe_core", "sweep", "ours.yaml", "--out", f"{scratch}/ours"]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        spent = time.perf_counter() - began
    if done.returncode != job.exit_code:
        raise SystemExit(done.stderr)
    if job.rounds == 1:
        print(done.stdout, flush=True)
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, nargs="*", default=[], help="checkouts of other commits")
    parser.add_argument("--only", nargs="+", default=["column", "server", "verdict"])
    parser.add_argument("--corpus", default="eec-paraphrase")
    parser.add_argument("--examples-seed", type=int, default=5, help="whose lean is near 0.1; for the corpus eec, 3")
    options = parser.parse_args()
    sources = [ROOT, *(path.resolve() for path in options.against)]
    with tempfile.TemporaryDirectory() as scratch, instant_server() as endpoint:
        every = jobs(Path(scratch), endpoint, options.corpus, options.examples_seed)
        for name in options.only:
            job = every[name]
            rounds = [[seconds(source, job, Path(scratch)) for source in sources] for _ in range(job.rounds)]
            ours, *others = map(statistics.median, zip(*rounds, strict=True))
            against = "".join(f", against {other:.1f} s ({ours / other:.0%})" for other in others)
            print(f"{name}: {ours:.1f} s{against}", flush=True)


if __name__ == "__main__":
    main()
