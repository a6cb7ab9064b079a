"""The package as it is installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_has_every_file_and_plans_the_main_job(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "rebe_core", source / "rebe_core", ignore=shutil.ignore_patterns("__pycache__"))
    files = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files - set(wheel.namelist()) == set()
        wheel.extractall(tmp_path / "site")

    plan = "import rebe_core; print(rebe_core.__file__, sum(rebe_core.dry_run().work['cells'].to_pylist()))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    found = subprocess.check_output([sys.executable, "-c", plan], cwd=tmp_path, env=environment, text=True)
    assert found.split()[-2:] == [str(tmp_path / "site/rebe_core/__init__.py"), "10"]
