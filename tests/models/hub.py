"""A Hub on this machine, where each folder in a root is the model owner/<folder>."""

import hashlib
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path.removeprefix("/owner/").partition("/resolve/")
        repository, name = repository.strip("/"), rest.partition("/")[2]
        file = self.server.root / repository / name
        body = file.read_bytes() if file.is_file() else b""
        self.server.requests.append((self.command, f"{repository}/{name}"))
        if self.server.faults.get(self.server.requests[-1]):
            self.send_error(self.server.faults[self.server.requests[-1]].pop())
            return b""
        commit = self.server.root / repository / "COMMIT"
        self.send_response(200 if body else 404)
        self.send_header(*(("ETag", hashlib.sha1(body).hexdigest()) if body else ("X-Error-Code", "EntryNotFound")))
        self.send_header("X-Repo-Commit", commit.read_text() if commit.exists() else COMMIT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Files)
        self.root, self.requests = root, []
        self.faults = {}  # For a method and "repository/file", the statuses with which it fails first.

    def run(self, code):
        """Return the lines that the code prints in a new process, since the Hub's clients read its address once."""
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        settings |= {
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(self.root / "home"),
            "HF_HUB_CACHE": str(self.root / "cache"),
        }
        return subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ | settings).splitlines()


@contextmanager
def local_hub(root):
    with Hub(root) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
