"""`rebe sweep` on Ray, for `python` and for `ray job submit`. Without a config file or a preset it runs `demo`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # This checkout, installed or not.
    from typer.main import get_group

    from rebe_core.cli.app import app, main

    given = get_group(app).commands["sweep"].make_context("sweep", sys.argv[1:], resilient_parsing=True).params
    default = [] if given["config"] or given["preset"] else ["--preset", "demo"]
    main(["sweep", *default, *sys.argv[1:], "--set", "resources.executor=ray"])
