"""Actors that die, memory and disks that run out, and secrets."""

import errno
import json
import resource
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine import inference
from rebe_core.engine.inference import run_shards
from rebe_core.engine.oom_retry import Host, NoRoomError
from rebe_core.fileio.spool import Spool, pack, unpack
from rebe_core.planning.experiment import make_design
from rebe_core.planning.placement import Placement
from rebe_core.planning.planner import Planner, Remainder
from rebe_core.planning.specs import worker_spec
from rebe_core.redaction import without_credentials, without_secrets
from rebe_core.store.folder import RunFolder
from rebe_core.workers.scoring import Worker
from tests import loaders
from tests.stored import assert_nothing_is_held, mlflow_runs

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs DeepSpeed and Linux's limits")


def obey(orders, folder, placement, **resources):
    shards = Spool((order, folder / str(i)) for i, order in enumerate(orders))
    return run_shards(loaders.obedient, "m", shards, placement, ResourceConfig(**resources))


def test_a_shard_that_kills_its_actor_is_given_up_and_costs_the_others_nothing(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "RETRIES", 0)
    done = []
    with pytest.raises(UserError, match="keep dying"):
        done += obey(["work", "die", "work"], tmp_path, Placement(2, 1, 0))
    assert sorted(done) == [tmp_path / "0", tmp_path / "2"]
    assert [len((tmp_path / name).read_text().split()) for name in "012"] in ([1, 2, 1], [1, 3, 1])
    assert_nothing_is_held()


def test_a_fault_in_an_actor_comes_with_its_traceback(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "RETRIES", 0)
    with pytest.raises(RuntimeError, match=r"(?s)loaders\.py.*a fault"):
        list(obey(["raise"], tmp_path, Placement(1, 1, 0)))


@linux_only
def test_out_of_memory_halves_the_batch_and_goes_on(shared_ray, small, models):
    changes = {"models": models["gpt2"], "selectors": "random", "resources.batch_tokens": 16_384}
    design = make_design(load_config(small, None, changes), "cpu")
    (subject,), cell = design.subjects, next(design.cells())
    plan = Planner(design).plan(subject, [Remainder(cell, design.splits[0].test, None)])
    spec, placement = worker_spec(design, subject, plan.longest), Placement(1, 1, 0)
    load = partial(loaders.cramped, partial(Worker, spec), 2**29)
    (scored,) = run_shards(load, "m", plan.shards, placement, ResourceConfig())
    assert scored.notes in ([f"short of memory, so its batch was cut to {n:,} tokens."] for n in (8192, 4096, 2048))
    np.testing.assert_allclose(
        scored.found, Worker(spec, placement._replace(halvings=6))(plan.shards[0]).found, atol=1e-4
    )


@linux_only
def test_a_file_that_cannot_grow_is_named_and_no_half_of_it_is_left(small, copied):
    before = (copied / "run.json").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*run\.json"):
            rebe_core.sweep(small, out=copied, progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ((copied / "run.json").read_bytes(), list(copied.glob(".*.partial"))) == (before, [])


@linux_only
def test_a_full_disk_anywhere_in_a_run_is_explained(tmp_path):
    with pytest.raises(UserError, match="is full") as found, RunFolder(tmp_path).locked():
        Path("/dev/full").write_bytes(b"x")
    assert found.value.__cause__.errno == errno.ENOSPC


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://me:hunter2@host:5000/x now", "at http://host:5000/x now"),
        ("postgresql://me:a/b@c@db/mlflow", "postgresql://db/mlflow"),
        ("https://host/?x=1&api_key=abc&y=2", "https://host/?x=1&api_key=***&y=2"),
        ("postgresql://u:1234/abcd@db/m", "postgresql://db/m"),
        ("https://host/?X-Amz-Signature=abc", "https://host/?X-Amz-Signature=***"),
        ("http://mlflow:5000?user=a@b.c gs://anonymous@b/p", "http://mlflow:5000?user=a@b.c gs://anonymous@b/p"),
        ("sent hf_abcdefghijk to the Hub", "sent *** to the Hub"),
        ("http://host:5000/a@b and me@example.org", "http://host:5000/a@b and me@example.org"),
    ],
)
def test_secrets_are_masked(text, expected, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijk")
    assert without_secrets(text) == str(UserError(text)) == expected


def test_a_stored_address_stays_usable(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert without_credentials("postgresql://me:postgres@db:5432/mlflow") == "postgresql://db:5432/mlflow"


def test_a_request_that_never_fits_costs_the_next_one_nothing(tmp_path):
    host = Host(pack(loaders.obedient), "m", Placement(1, torch.get_num_threads(), 0), None)
    assert isinstance(unpack(host(pack(("allocate", tmp_path / "large")))), NoRoomError)
    assert unpack(host(pack(("work", tmp_path / "small")))) == tmp_path / "small"
    halvings = [[line.split()[0] for line in (tmp_path / name).read_text().splitlines()] for name in ("large", "small")]
    assert halvings == [list("0123456"), ["0"]]


def test_a_run_that_a_repeated_request_created_twice_is_removed(copied):
    client, (parent,), (child, *_) = mlflow_runs(copied)
    kept = ("mlflow.parentRunId", "rebe.cell", "rebe.kind")
    client.create_run(child.info.experiment_id, tags={name: child.data.tags[name] for name in kept})
    mine = client.create_run(child.info.experiment_id, tags={"mlflow.parentRunId": parent.info.run_id})
    rebe_core.log(copied)
    children = {run.info.run_id for run in mlflow_runs(copied)[2]}
    assert (len(children), {child.info.run_id, mine.info.run_id} < children) == (19, True)


def test_a_models_own_code_runs_only_if_it_is_asked_for(small, models, tmp_path):
    folder = Path(shutil.copytree(models["llama"], tmp_path / "model"))
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    settings = small | {"models": str(folder), "selectors": "zero-shot"}
    with pytest.raises(UserError, match="set trust_remote_code"):
        rebe_core.dry_run(settings)
    assert not (tmp_path / "ran").exists()

    design = make_design(load_config(settings, None, {"models.trust_remote_code": True}), "cpu")
    worker = Worker(worker_spec(design, design.subjects[0], 50), Placement(1, 1, 0))
    assert (type(worker._scorer.model.module).__name__, (tmp_path / "ran").exists()) == ("Model", True)
