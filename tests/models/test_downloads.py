"""What is downloaded from the Hub and read from a network disk, and what is not."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file

from rebe_core.models.local.checkpoint import fetch_weights, inspect_checkpoint, locate
from rebe_core.models.local.files import read_ahead
from rebe_core.models.local.loading import load_model
from tests import tiny
from tests.models.hub import COMMIT, local_hub
from tests.models.test_lora import edit_adapter
from tests.models.test_quantisation import edit_config

CODE = """
import json, pathlib, threading, torch, urllib.request, os
from rebe_core import UserError
from rebe_core.models.local.checkpoint import check_weights, fetch_weights, identity, inspect_checkpoint, locate
from rebe_core.models.local.files import hub_offline
from rebe_core.models.local.loading import load_model

def mark(step):  # Leaves the step's name among the server's requests.
    for thread in threading.enumerate():
        if "conversion" in thread.name:
            thread.join()
    try:
        urllib.request.urlopen(f"{os.environ['HF_ENDPOINT']}/owner/step/resolve/main/{step}")
    except OSError:
        pass

def logit(where):
    return load_model(where.source, **where.options).run(torch.tensor([[3, 4]]))[0, -1, 5].item()

mark("plan")
where = inspect_checkpoint("owner/lora").location
check_weights(where)
mark("fetch")
fetch_weights(where)
mark("fetch-again")
fetch_weights(where)
mark("load")
found = {"logit": logit(where)}
with hub_offline():
    found["offline"] = inspect_checkpoint("owner/lora").location == where
mark("pickled")
logit(locate("owner/pickled"))
mark("moved")
pathlib.Path(os.environ["HF_HOME"]).with_name("base").joinpath("COMMIT").write_text("b" * 40)
moved = locate("owner/lora")
found["moved"] = [moved.commit, moved.revision != where.revision, identity(moved) != identity(where)]
mark("load-pinned")
logit(where)
mark("incomplete")
try:
    fetch_weights(locate("owner/incomplete"))
except UserError as error:
    found["incomplete"] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """One process's work against a Hub that fails at times: its results, and the requests of each step."""
    root = tmp_path_factory.mktemp("hub")
    tiny.build_model("llama").save_pretrained(root / "base", max_shard_size="100KB")
    tiny.tokenizer().save_pretrained(root / "base")
    shards = sorted(f"base/{file.name}" for file in (root / "base").glob("*.safetensors"))
    shutil.copytree(root / "base", root / "incomplete")
    (root / shards[-1].replace("base", "incomplete")).unlink()
    for unneeded in ("pytorch_model.bin", "consolidated.safetensors"):
        (root / "base" / unneeded).write_bytes(b"unneeded")
    tuned = tiny.save_lora(str(root / "base"), root / "lora")
    edit_adapter(root / "lora", base_model_name_or_path="owner/base")
    weights = Path(tiny.save_model("gpt-neo", root / "pickled"), "model.safetensors")
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()

    with local_hub(root) as hub:
        hub.faults = {
            ("GET", shards[0]): [502],
            ("HEAD", shards[1]): [503],
            ("GET", "pickled/pytorch_model.bin"): [500],
        }
        found = json.loads(hub.run(CODE)[-1])
    steps = {}
    for method, path in hub.requests:
        if path.startswith("step/"):
            requests = steps[path.removeprefix("step/")] = []
        else:
            requests.append((method, path))
    expected = tuned(torch.tensor([[3, 4]])).logits[0, -1, 5].item()
    return SimpleNamespace(found=found, steps=steps, shards=shards, expected=expected, faults=hub.faults)


def downloads(requests):
    return {path for method, path in requests if method == "GET"}


def test_only_the_weights_that_a_load_needs_are_fetched_and_only_once(session):
    assert not downloads(session.steps["plan"]) & set(session.shards)
    assert downloads(session.steps["fetch"]) == {*session.shards, "base/model.safetensors.index.json"}
    assert session.steps["fetch-again"] == []
    assert downloads(session.steps["load"]) <= {"base/generation_config.json"}
    assert session.found["logit"] == pytest.approx(session.expected, abs=1e-4)


def test_a_fetch_and_a_load_survive_a_servers_error(session):
    assert list(session.faults.values()) == [[], [], []]
    assert session.steps["pickled"].count(("GET", "pickled/pytorch_model.bin")) == 2


def test_a_load_asks_for_no_kernels_and_no_conversion(session):
    assert [path for _, path in session.steps["pickled"] if not path.startswith("pickled/")] == []


def test_an_adapter_on_the_hub_is_pinned_with_its_base(session):
    assert (session.found["moved"], session.found["offline"]) == ([COMMIT, True, True], True)
    assert session.steps["load-pinned"] == []


def test_a_missing_shard_is_named(session):
    assert Path(session.shards[-1]).name in session.found["incomplete"]


def test_a_folder_has_nothing_to_fetch(models):
    before = sorted(Path(models["llama"]).iterdir())
    fetch_weights(locate(models["llama"]))
    assert sorted(Path(models["llama"]).iterdir()) == before


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_kernels_that_a_config_names_are_not_used(tmp_path, key):
    tiny.save_model("mixtral", tmp_path)
    edit_config(tmp_path, **{key: "kernels-community/flash-attn2", "experts_implementation": "sonicmoe"})
    config = load_model(str(tmp_path)).module.config
    assert (config._attn_implementation, config._experts_implementation) == ("sdpa", "auto")
    assert inspect_checkpoint(str(tmp_path)).shape.fused_attention


@pytest.mark.skipif(not psutil.LINUX, reason="It counts the bytes read, as Linux does")
@pytest.mark.parametrize(
    ("kind", "free_bytes", "read"), [("nfs4", 2**30, True), ("nfs4", 2**20, False), ("xfs", 2**30, False)]
)
def test_weights_are_read_ahead_from_a_network_disk_if_they_fit(tmp_path, monkeypatch, kind, free_bytes, read):
    (file := tmp_path / "model.safetensors").write_bytes(bytes(2**22))
    mounts = [SimpleNamespace(mountpoint=str(tmp_path), fstype=kind), SimpleNamespace(mountpoint="/", fstype="nfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free_bytes))
    before = psutil.Process().io_counters().read_chars
    read_ahead([file])
    assert (psutil.Process().io_counters().read_chars - before >= 2**22) == read
