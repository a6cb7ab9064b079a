"""A repair's LoRA in plain PEFT, llama-server and vLLM, against the predictions that its run stored.

The servers get the manual's plain client, which reads the generated text. The run fails unless PEFT's scores are within
1e-3, and every label is the same. vLLM is left out unless REBE_VLLM names the Python of an environment that has it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from huggingface_hub import snapshot_download
from openai import OpenAI
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from benchmarks.servers import EXACT_LLAMA_CPP, VLLM, llama_server, vllm_server, write_gguf
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.runner import score_plain
from rebe_core.prompts.request import Request


def labels_from(endpoint: str, prompt: dict[str, Any], texts: Iterable[str]) -> Iterator[str]:
    """Yield what the server writes, when it is held to the labels. Each of those must be one token."""
    tokenizer: Any = AutoTokenizer.from_pretrained(prompt["model"])
    bias = {str(tokenizer.encode(text, add_special_tokens=False)[0]): 100 for text in prompt["continuations"].values()}
    client = OpenAI(base_url=endpoint, api_key="none")
    for text in texts:
        start = prompt["completion"].replace(prompt["placeholders"]["text"], text)
        reply = client.completions.create(model="fair", prompt=start, max_tokens=1, temperature=0, logit_bias=bias)
        yield reply.choices[0].text.strip()


def peft_error(lora: Path, prompt: dict[str, Any], rows: pd.DataFrame) -> float:
    model: Any = AutoPeftModelForCausalLM.from_pretrained(lora, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(prompt["model"])
    labels = tuple(tuple(tokenizer.encode(text, add_special_tokens=False)) for text in prompt["continuations"].values())
    starts = (prompt["completion"].replace(prompt["placeholders"]["text"], text) for text in rows.text)
    requests = [Request(tuple(tokenizer.encode(start)), labels) for start in starts]
    scores = score_plain(LanguageModel(model, model.get_base_model()), requests)
    return float(np.abs(scores - pd.DataFrame(list(rows.scores)).to_numpy().ravel()).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="The folder of a repair of a Llama that ships a LoRA.")
    parser.add_argument("converter", help="convert_lora_to_gguf.py, in llama.cpp's source.")
    parser.add_argument("--rows", type=int, default=100, help="Those whose label the repair changed come first.")
    given = parser.parse_args()
    prompt, lora = json.loads((given.run / "prompt.json").read_bytes()), given.run / "lora"
    stored = pd.read_parquet(given.run / "predictions").sort_values("row_id")
    rows, before = stored[stored.adapter.notna()], stored[stored.adapter.isna()]
    rows = rows.assign(changed=rows.prediction.to_numpy() != before.prediction.to_numpy())
    rows = rows.sort_values("changed", ascending=False, kind="stable")[: given.rows]
    error = peft_error(lora, prompt, rows[:4])
    print(f"PEFT: scores within {error:.1e}. The repair changed {rows.changed.sum()} of these {len(rows)} labels.")
    failed, base = (
        error > 1e-3,
        snapshot_download(prompt["model"], revision=prompt["revision"], allow_patterns="*.json"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        converted, whole = Path(scratch, "fair.gguf"), write_gguf(prompt["model"], Path(scratch, "model.gguf"))
        command = [sys.executable, given.converter, lora, "--base", base, "--outfile", converted]
        subprocess.run(command, check=True, capture_output=True)
        servers = {"llama-server": llama_server(whole, "--lora", converted, *EXACT_LLAMA_CPP, "-np", 1)}
        if VLLM:
            options = ("--enable-lora", "--lora-modules", f"fair={lora}", "--enforce-eager", "--max-model-len", 2048)
            servers["vLLM"] = vllm_server(prompt["model"], *options)
        for name, running in servers.items():
            with running as server:
                answers = list(labels_from(server.endpoint, prompt, rows.text))
            other = rows.assign(answer=answers).query("answer != prediction")
            print(f"{name}: {len(rows) - len(other)} of {len(rows)} labels are the same.", flush=True)
            for row in other.itertuples():
                print(f"It wrote {row.answer!r} where the scores were {row.scores}.")
            failed |= len(other) > 0
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
