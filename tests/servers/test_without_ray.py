"""A served model needs no actors."""

import subprocess
import sys

import pytest
import yaml

from tests.jobs.test_in_process import SWEEP_AND_SAY_IF_RAY_IS_IMPORTED


@pytest.mark.slow
def test_a_served_sweep_does_not_import_ray(served, server, tmp_path):
    (tmp_path / "served.yaml").write_text(yaml.safe_dump(served(server.endpoint, selectors="random", seeds=1)))
    command = [sys.executable, "-c", SWEEP_AND_SAY_IF_RAY_IS_IMPORTED, tmp_path / "served.yaml", tmp_path / "run"]
    assert subprocess.check_output(command, text=True).split() == ["24", "False"]
