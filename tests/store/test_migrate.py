"""The records of earlier formats, read as the present one."""

import json
from functools import partial

import pytest

import rebe_core
from rebe_core.analysis.run import analyse
from rebe_core.config.schema import Config
from rebe_core.reporting.results import caveats
from rebe_core.store.folder import RunFolder
from rebe_core.store.migrate import ROUNDED_LOGITS, upgrade_record
from rebe_core.store.record import RunRecord
from tests.formats import HERE, unpack


def stored(folder):
    return json.loads((HERE / folder / "run.json").read_text())


def upgraded(values):
    return RunRecord.model_validate(upgrade_record(values))


@pytest.mark.parametrize("file", sorted(HERE.rglob("run.json")), ids=lambda file: file.parent.name)
def test_every_stored_setting_and_key_is_kept(file):
    old = stored(file.parent)
    new = upgraded(old).model_dump(mode="json")
    assert new["format_version"] == 3
    assert [cell["key"] for cell in new["cells"]] == [cell["key"] for cell in old["cells"]]
    nested = {"models", "cells", "native_cells", "source_cells", "searches", "selection"}
    for name in old.keys() - nested - {"format_version", "float32_logits"}:
        assert new[name] == old[name]


@pytest.mark.parametrize(("split", "scheme"), [("matched", "within-set"), ("paper", "within-label")])
def test_a_missing_scheme_follows_from_the_split(split, scheme):
    assert upgraded(stored("1") | {"split": split}).scheme == scheme


@pytest.mark.parametrize(
    ("name", "loss", "control"),
    [
        ("rebe", "contrastive", False),
        ("plain", "contrastive", True),
        ("rebe-pairs-k=2", "pairs", False),
        ("plain-pairs", "pairs", True),
    ],
)
def test_a_missing_role_follows_from_the_adapters_name(name, loss, control):
    values = stored("2")
    values["cells"][-1]["adapter"] = name
    tuned = upgraded(values).cells[-1].tuned
    assert (tuned.loss, tuned.control) == (loss, control)


@pytest.mark.parametrize("served", [False, True])
def test_only_a_loaded_models_answers_may_be_synonyms(served):
    values = stored("2071e32/generated")
    values["cells"][0]["may_abstain"] = served
    cell = upgraded(values).cells[0]
    assert (cell.may_abstain, cell.synonyms) == (True, not served)


@pytest.mark.parametrize(
    ("dtype", "float32_logits", "noted"),
    [("bfloat16", False, True), ("bfloat16", True, False), ("float32", False, False)],
)
def test_a_folder_that_began_with_rounded_logits_says_so_after_later_jobs(dtype, float32_logits, noted, tmp_path):
    values = stored("2071e32/generated") | {"float32_logits": float32_logits}
    values["models"]["model"]["dtype"] = dtype
    folder = RunFolder(unpack(tmp_path) / "generated")
    (folder.path / "run.json").write_text(json.dumps(values))
    for _ in range(2):
        folder.begin(Config(), upgraded(stored("2071e32/generated")), folder.examples())
    assert (ROUNDED_LOGITS in caveats(analyse(folder))) == noted


def test_no_new_score_joins_rounded_ones(small, tmp_path):
    config = small | {"selectors": "random", "k": 1, "seeds": 1, "native_bias": False}
    sweep = partial(rebe_core.sweep, config, out=tmp_path, progress=False)
    sweep(overrides={"models.dtype": "bfloat16"})
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"upgrade_notes": [ROUNDED_LOGITS]}))
    assert sweep(overrides={"models.dtype": "bfloat16"}).rows_scored == 0
    with pytest.raises(rebe_core.UserError, match="Use another --out"):
        sweep(overrides={"models.dtype": "bfloat16", "seeds": 2})
