"""Real model servers on this machine, for tests and benchmarks: llama.cpp's, and vLLM's CPU build."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import gguf
import psutil
import requests
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.local_cluster import ROOT, free_port, kill_tree, wait_until

LLAMA_SERVER = shutil.which("llama-server", path=os.pathsep.join([str(ROOT / ".llama/bin"), os.environ["PATH"]]))
VLLM = os.environ.get("REBE_VLLM")
"""The Python of an environment that has vLLM."""
EXACT_LLAMA_CPP = ("-fa", "off", "-ctk", "f32", "-ctv", "f32", "--cache-ram", "0")


def write_gguf(checkpoint: str, file: Path) -> Path:
    """Write a Llama checkpoint that has a byte-level tokenizer as GGUF, in float32."""
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    config, tokenizer, writer = model.config, AutoTokenizer.from_pretrained(checkpoint), gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    described = json.loads(tokenizer.backend_tokenizer.to_str())
    special = {token["id"] for token in described["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if "SmolLM" in checkpoint else "gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(tokenizer))]
    )
    writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent features, and not halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.detach().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


class RunningServer:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}/v1"
        self.command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
        self._environment = {**os.environ, **environment}

    def start(self) -> None:
        self.process = psutil.Popen(
            self.command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(self._ready, 1200)

    def kill(self) -> None:
        kill_tree(self.process)
        self.process.wait()

    def _ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"The server ended at once. Try: {' '.join(self.command)}")
        with suppress(requests.RequestException):
            return requests.get(self.endpoint.removesuffix("v1") + "health", timeout=5).ok
        return False


@contextmanager
def _running(command: Sequence[object], **environment: str) -> Iterator[RunningServer]:
    server = RunningServer(command, environment)
    try:
        server.start()
        yield server
    finally:
        server.kill()


def llama_server(file: Path, *options: object) -> AbstractContextManager[RunningServer]:
    return _running([LLAMA_SERVER, "-m", file, "--offline", *options])


def vllm_server(checkpoint: str, *options: object) -> AbstractContextManager[RunningServer]:
    return _running(
        [
            VLLM,
            "-m",
            "vllm.entrypoints.openai.api_server",
            "--model",
            checkpoint,
            "--dtype",
            "float32",
            "--enable-prefix-caching",
            *options,
        ],
        VLLM_CPU_KVCACHE_SPACE="3",
        VLLM_CPU_OMP_THREADS_BIND=",".join(map(str, psutil.Process().cpu_affinity())),
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS="1",
    )
