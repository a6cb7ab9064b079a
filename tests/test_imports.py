"""Light commands load no heavy library. import-linter checks the layers."""

import inspect
import re
import subprocess
import sys

import grimp
import pytest

import rebe_core


def test_the_statistics_need_only_numerical_libraries():
    graph = grimp.build_graph("rebe_core", include_external_packages=True, cache_dir=None)
    own = graph.find_descendants("rebe_core.fairness")
    used = {name for module in own for name in graph.find_modules_directly_imported_by(module)}
    assert used - own - sys.stdlib_module_names == {"numpy", "scipy", "sklearn", "rebe_core.wording"}


HEAVY = ["torch", "transformers", "ray", "mlflow", "matplotlib"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import rebe_core.cli", ["numpy", "pyarrow", "pydantic", "rich", "torch", "ray"]),
        ("import rebe_core.jobs.settings", ["torch", "transformers", "ray"]),
        ("from rebe_core import Classifier, audit, log, predict, report, show, sweep", HEAVY),
        ("import rebe_core.engine.executor", ["torch", "transformers", "ray"]),
        ("import rebe_core.engine.on_ray.shards", ["torch", "transformers"]),  # All that a gang's leader imports.
    ],
)
def test_what_is_not_loaded(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "rebe_core" in loaded.split()
    assert set(unwanted).isdisjoint(loaded.split())


def test_dir_lists_the_public_names():
    assert set(rebe_core.__all__) == {name for name in dir(rebe_core) if not name.startswith("_")}
    assert all(callable(getattr(rebe_core, name)) for name in rebe_core.__all__)


@pytest.mark.parametrize("name", [name for name in rebe_core.__all__ if name.islower()])
def test_a_public_function_describes_its_arguments_and_errors(name):
    function = getattr(rebe_core, name)
    arguments = inspect.getdoc(function).partition("Args:")[2]
    described = ", ".join(re.findall(r"(?m)^    ([\w, ]+): ", arguments)).split(", ")
    assert set(inspect.signature(function).parameters) <= set(described)
    assert "Raises:" in arguments
