"""A real llama-server with the tiny Llama, and a proxy in front of it."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests

from benchmarks.servers import EXACT_LLAMA_CPP, LLAMA_SERVER, llama_server, write_gguf

OPTIONS = (*EXACT_LLAMA_CPP, "-np", 2, "-c", 2048, "-t", 1, "--poll", 0)


@pytest.fixture(scope="session")
def weights(models, once):
    if not LLAMA_SERVER:
        pytest.skip("needs llama-server, which 'make llama' installs")
    return once("gguf", lambda folder: write_gguf(models["llama"], folder / "tiny.gguf"))


@pytest.fixture(scope="session")
def server(weights):
    with llama_server(weights, *OPTIONS) as running:
        yield running


@pytest.fixture
def proxy(server):
    """Relays to `upstream`. `before(path, body)` may give its own (status, answer), and `after` may edit an answer."""
    state = SimpleNamespace(upstream=server.endpoint, seen=[], before=lambda *_: None, after=lambda *_: None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            if not (found := state.before(self.path, body)):
                try:
                    answer = requests.request(self.command, state.upstream.removesuffix("/v1") + self.path, json=body)
                except requests.RequestException:
                    return
                found = answer.status_code, answer.json()
                state.after(self.path, found[1])
            state.seen.append(SimpleNamespace(path=self.path, body=body, status=found[0], headers=self.headers))
            with suppress(OSError):
                self.send_response(found[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "0.01")
                self.end_headers()
                self.wfile.write(json.dumps(found[1]).encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        state.endpoint = f"http://127.0.0.1:{relay.server_port}/v1"
        yield state
        relay.shutdown()


@pytest.fixture
def served(small):
    """Returns the config of a small sweep of a served model."""

    def config(endpoint, model=None, **changes):
        base = {"selectors": ["zero-shot", "random"], "k": 2, "native_bias": False}
        return small | base | {"models": {"name": "tiny", "endpoint": endpoint, **(model or {})}} | changes

    return config
