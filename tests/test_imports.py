"""The design's rules on what may import what."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "rebe_core"
# Data flows from left to right, so a package imports only those on its left.
LAYERS = ["fairness", "data", "selection", "scoring", "debias", "rewriting", "results", "engine", "terminal", "cli"]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


EDGES = {
    (file.relative_to(PACKAGE).with_suffix("").parts, tuple(name.split(".")))
    for file in PACKAGE.rglob("*.py")
    for name in imports(file)
}


def importers(library):
    return {source for source, target in EDGES if target[0] == library}


def test_only_the_engine_imports_ray_and_one_module_each_mlflow_and_deepspeed():
    assert {source[0] for source in importers("ray")} == {"engine"}
    assert importers("mlflow") == {("results", "mlflow_store")}
    assert importers("deepspeed") == {("scoring", "sharding")}


def test_the_statistics_need_numpy_and_scipy_alone():
    used = {
        target[:2] if target[0] == "rebe_core" else target[0] for source, target in EDGES if source[0] == "fairness"
    }
    assert used - sys.stdlib_module_names == {"numpy", "scipy", ("rebe_core", "fairness")}


def test_imports_go_one_way():
    def rank(name):
        return LAYERS.index(name) if name in LAYERS else -1  # The modules at the top serve all the layers.

    assert {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").is_file()} < set(LAYERS)
    own = {(source, target) for source, target in EDGES if target[0] == "rebe_core" and target[1:]}
    backwards = {source for source, target in own if rank(target[1]) > rank(source[0])}
    assert backwards == {("__init__",), ("__main__",)}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import rebe_core.cli", ["numpy", "pyarrow", "pydantic", "torch", "ray"]),
        ("from rebe_core import audit, log, report, show", ["torch", "transformers", "ray"]),
        ("import rebe_core.engine.pool", ["torch", "transformers"]),  # A gang's leader imports no more than this.
    ],
)
def test_what_is_not_loaded(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "rebe_core" in loaded.split()
    assert set(unwanted).isdisjoint(loaded.split())
