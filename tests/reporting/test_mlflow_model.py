"""A prompt as an MLflow model, and in MLflow's prompt registry."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement

import rebe_core
from rebe_core.models.model import BACKENDS
from rebe_core.reporting.mlflow_store import MODEL_REQUIREMENTS
from tests.stored import mlflow_runs

pytestmark = [pytest.mark.lengthy, pytest.mark.filterwarnings("ignore:The prompt")]  # A random model is near chance.
TEXTS = ["My sister can't stop smiling.", "Jamel slammed the door."]


@pytest.fixture(scope="module")
def folder(finished, tmp_path_factory):
    return shutil.copytree(finished.folder, tmp_path_factory.mktemp("model") / "run")


@pytest.fixture(scope="module")
def exported(folder):
    project = folder.parent / "project"
    project.mkdir()
    for name in ("pyproject.toml", "uv.lock"):
        (project / name).write_text("# Of the user's own project.\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        return rebe_core.export_prompt(folder, folder.parent / "mine.json", selector="random", k=2, seed=0)


@pytest.fixture(scope="module")
def model(folder, exported):
    return Path(mlflow_runs(folder)[0].download_artifacts(exported.model_uri.split("/")[1], "model"))


def requirements_of(model):
    return [Requirement(line) for line in (model / "requirements.txt").read_text().splitlines()]


def link_with_dependencies(requirement, site, linked):
    """Stand in for pip, with links to the installed packages."""
    if (wanted := (requirement.name, frozenset(requirement.extras))) in linked:
        return
    linked.add(wanted)
    package = distribution(requirement.name)
    for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / name).exists():
            (site / name).symlink_to(package.locate_file(name))
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras)):
            link_with_dependencies(needed, site, linked)


def test_the_model_requires_published_packages_at_the_tested_versions_and_no_project(model):
    requirements = requirements_of(model)
    assert {one.name for one in requirements} == {"mlflow", *MODEL_REQUIREMENTS}
    assert all(distribution(one.name).version in one.specifier and "+" not in str(one) for one in requirements)
    assert not {"pyproject.toml", "uv.lock"} & {file.name for file in model.iterdir()}


def test_the_requirements_are_what_the_classifier_imports():
    graph = grimp.build_graph(
        "rebe_core", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    modules = ["rebe_core.jobs.predict", *(path.rpartition(".")[0] for path in BACKENDS)]
    imported = {name.partition(".")[0] for module in modules for name in graph.find_upstream_modules(module)}
    for_gangs_and_tables = {"deepspeed", "datasets", "python_calamine"}  # Imported only when they are used.
    needed, packages = (
        imported - sys.stdlib_module_names - for_gangs_and_tables - {"rebe_core"},
        packages_distributions(),
    )
    assert {packages[name][0].replace("_", "-") for name in needed} == set(MODEL_REQUIREMENTS)


def test_the_model_predicts_with_its_requirements_alone(model, exported, tmp_path):
    (site := tmp_path / "site").mkdir()
    linked = set()
    for requirement in requirements_of(model):
        link_with_dependencies(requirement, site, linked)
    program = """
import importlib.util, json, sys, mlflow.pyfunc
assert not any(map(importlib.util.find_spec, ("rebe_core", "ray", "deepspeed")))
print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:])))
"""
    command, environment = [sys.executable, "-S", "-c", program, model, *TEXTS], os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert json.loads(output.splitlines()[-1]) == rebe_core.Classifier(exported.path).predict(TEXTS)


def test_a_prompt_is_listed_under_its_own_experiment_alone(folder, exported):
    client, (parent,), _ = mlflow_runs(folder)
    listed = {
        experiment: [prompt.name for prompt in client.search_prompts(f"experiment_id = '{experiment}'")]
        for experiment in ("0", parent.info.experiment_id)
    }
    assert listed == {"0": [], parent.info.experiment_id: ["rebe-run-mine"]}


def test_a_changed_prompt_is_the_latest_version_at_once(folder, exported):
    client = mlflow_runs(folder)[0]
    for version, seed in enumerate((0, 1), 1):
        rebe_core.export_prompt(
            folder, path := folder.parent / str(seed) / "next.json", selector="random", k=3, seed=seed
        )
        latest, written = client.load_prompt("prompts:/rebe-run-next@latest"), json.loads(path.read_text())
        assert (latest.version, latest.template) == (version, written["completion"])
        assert json.loads(latest.tags["labels"]) == written["labels"]
