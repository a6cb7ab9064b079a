"""Which settings sweeps/bias_amplification.py runs."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "sweeps" / "bias_amplification.py")


@pytest.mark.parametrize(
    ("arguments", "pool_size"),
    [
        ([], 400),
        (["--out", "mine.yaml", "--dry-run"], 400),
        (["--preset", "quick"], 80),
        (["--preset=quick"], 80),
        (["--out", "run", "mine.yaml"], 7),
    ],
)
def test_it_runs_demo_unless_a_config_or_a_preset_is_named(arguments, pool_size, tmp_path, monkeypatch, capsys):
    """A k that is too large stops it at once, with a message that tells the settings apart."""
    (tmp_path / "mine.yaml").write_text("pool_size: 7\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--set", "k=999", *arguments])
    with pytest.raises(SystemExit):
        runpy.run_path(SCRIPT, run_name="__main__")
    assert f"is above pool_size = {pool_size}." in capsys.readouterr().err
