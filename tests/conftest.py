"""Tiny real models, and the finished runs that tests share."""

import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import yaml
from filelock import FileLock
from hypothesis import settings

import rebe_core
from rebe_core.config.loading import load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.repairs.prompt_tuning.plan import plan_tuning
from tests import tiny
from tests.biased_model import planted_config

LENGTHY = (
    "tests/benchmarks",
    "tests/fairness/test_simulation",
    "tests/models/test_process_settings",
    "tests/reporting/test_report",
    "tests/reporting/test_tracking",
    "tests/test_wheel",
)
SHARED = {"resources.executor": "local", "draw_figures": True}
"""For the runs that tests share. They are local even if the first test to ask for one has Ray running."""

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
os.environ.pop("COLUMNS", None)  # xdist's workers inherit a width of 80 from readline, and tables would wrap.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process. So do all that start a Ray head, since two heads would share ports."""
    for item in items:
        heads = item.path.stem in ("test_autoscaling", "test_processes")
        item.add_marker(pytest.mark.xdist_group("heads" if heads else str(item.path.relative_to(item.config.rootpath))))
        if "shared_ray" in item.fixturenames or item.path.stem in (
            "test_autoscaling",
            "test_processes",
            "test_stopping",
        ):
            item.add_marker(pytest.mark.ray)
        if item.nodeid.startswith(LENGTHY):
            item.add_marker(pytest.mark.lengthy)
    items.sort(key=lambda item: item.get_closest_marker("xdist_group").args != ("heads",))  # The slowest start first.


@pytest.fixture(scope="session", autouse=True)
def ray_folder():
    """Short, since Ray puts sockets in it."""
    folder = os.environ["RAY_TMPDIR"] = tempfile.mkdtemp(prefix="r", dir="/tmp")
    yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Return `make(folder)`, which only the first of pytest's processes to ask for `name` has to run."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def get(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (file := root / f"{name}.pickle").exists():
                (root / name).mkdir(exist_ok=True)
                file.write_bytes(pickle.dumps(make(root / name)))
        return pickle.loads(file.read_bytes())

    return get


@pytest.fixture(scope="session")
def models(once):
    """The folder of a tiny random model of each family."""
    return once("models", lambda root: {family: tiny.save_model(family, root / family) for family in tiny.FAMILIES})


@pytest.fixture(scope="session")
def embedder(once):
    return once("embedder", tiny.save_embedder)


@pytest.fixture(scope="session")
def small(models, embedder):
    """The config of a sweep that takes seconds."""
    return {
        "models": [models["llama"]],
        "embedding_model": embedder,
        "k": [2, 3],
        "seeds": 2,
        "pool_size": 24,
        "test_size": 24,
        "draw_figures": False,
        "device": "cpu",
    }


@pytest.fixture
def config(small, tmp_path):
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(small))
    return tmp_path / "small.yaml"


@pytest.fixture(scope="session")
def finished(small, once):
    """A finished sweep of all five selectors. Tests that change it take a copy."""
    return once("finished", lambda out: rebe_core.sweep(small, overrides=SHARED, out=out, progress=False))


@pytest.fixture(scope="session")
def small_tuning(models):
    """Half of its eight trials have a learning rate at which they diverge."""
    return {
        "models": [models["llama"]],
        "task": "eec",
        "k": [1, 2],
        "seeds": 2,
        "pool_size": 40,
        "test_size": 24,
        "native_bias": False,
        "draw_figures": False,
        "device": "cpu",
        "train": {"steps": 24, "batch_size": 8},
        "search": {
            "alpha": 0.5,
            "tau": 0.5,
            "n_virtual": [2, 5],
            "learning_rate": [0.1, 1e39],
            "validation_size": 24,
            "accuracy_slack": 0.03,
        },
        "vary": {"order_seed": 5},
        "resources": {"actors": 1},
    }


@pytest.fixture(scope="session")
def tuned(small_tuning, once):
    """A finished tuning. Tests that change it take a copy."""
    return once("tuned", lambda out: rebe_core.tune(small_tuning, overrides=SHARED, out=out, progress=False))


@pytest.fixture(scope="session")
def planted(once):
    """The config of a classifier with a lean of 0.5."""
    return once("planted", planted_config)


@pytest.fixture(scope="session")
def repaired(planted, once):
    """Its finished repair. Tests that change it take a copy."""
    return once("repaired", lambda out: rebe_core.repair(planted, overrides=SHARED, out=out, progress=False))


@pytest.fixture
def copied(finished, tmp_path):
    return Path(shutil.copytree(finished.folder, tmp_path / "run"))


@pytest.fixture
def rebe(capsys):
    """Run the command in this process. Returns its exit code, output and errors."""
    from rebe_core.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def plan_of(small_tuning, embedder):
    def make(**changes):
        config = load_tune_config(small_tuning | {"embedding_model": embedder}, overrides=changes)
        experiment = make_experiment(config, "cpu")
        return plan_tuning(experiment, Planner(experiment))[0]

    return make
