"""`rebe repair` on Ray, for `python` and for `ray job submit`. With no arguments it runs `quick`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # This checkout, installed or not.
    from rebe_core.cli import main

    main(["repair", *sys.argv[1:], "--set", "resources.executor=ray"])
