"""A key goes only where the caller sends it, and is stored nowhere."""

import json
import shutil
from pathlib import Path

import pytest

import rebe_core
from rebe_core import UserError
from tests.servers.test_chat_api import EMOTIONS, chatting
from tests.servers.test_llama_cpp import KEY, sweep

pytestmark = pytest.mark.filterwarnings("ignore:The prompt")


def got_key(proxy):
    """Whether any request since the last call had the key."""
    found = any(KEY in f"{seen.headers} {seen.body}" for seen in proxy.seen)
    proxy.seen.clear()
    return found


def test_no_stored_file_makes_rebe_send_a_key(served, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTED", KEY)
    run = sweep(served(chatting(proxy), {"key_variable": "HOSTED"}, selectors="zero-shot", seeds=1), tmp_path / "run")
    assert got_key(proxy)
    prompt = rebe_core.export_prompt(run.folder, tmp_path / "p.json").path
    assert proxy.seen == []
    for options in ({}, {"key_variable": "HOSTED"}):
        with pytest.raises(UserError, match="only to an address that you give"):
            rebe_core.Classifier(prompt, **options)
    rebe_core.Classifier(prompt, endpoint=proxy.endpoint)
    monkeypatch.setenv("REBE_ENDPOINT", proxy.endpoint)
    rebe_core.Classifier(prompt)
    assert not got_key(proxy)
    rebe_core.Classifier(prompt, endpoint=proxy.endpoint, key_variable="HOSTED")
    assert got_key(proxy)
    monkeypatch.setenv("REBE_KEY_VARIABLE", "HOSTED")
    assert rebe_core.Classifier(prompt).predict(["Hi."])[0] in EMOTIONS
    assert got_key(proxy)


def test_a_key_in_extra_body_is_sent_and_not_stored(served, proxy, tmp_path, monkeypatch):
    model = {"extra_body": {"provider": {"api_key": KEY}, "seed": 1}}
    run = sweep(served(chatting(proxy), model, selectors="zero-shot", seeds=1), tmp_path / "run")
    assert proxy.seen[-1].body["provider"] == {"api_key": KEY}
    prompt = rebe_core.export_prompt(run.folder, tmp_path / "p.json").path
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]

    monkeypatch.setenv("HOSTED", KEY)
    with pytest.raises(UserError, match="write that key in place of"):
        rebe_core.Classifier(prompt, endpoint=proxy.endpoint, key_variable="HOSTED")
    prompt.write_text(prompt.read_text().replace("[key]", KEY))
    assert rebe_core.Classifier(prompt).predict(["Hi."])[0] in EMOTIONS

    options = {"out": run.folder, "progress": False}
    with pytest.raises(UserError, match="in place of a key"):
        rebe_core.sweep(run.folder / "config.yaml", **options)
    resumed = rebe_core.sweep(run.folder / "config.yaml", overrides={"models.key_variable": "HOSTED"}, **options)
    assert resumed.rows_scored == 0


@pytest.mark.parametrize("name", ["prompt.json", "adapter/rebe.json", "run.json"])
def test_a_deeply_nested_file_is_the_users_mistake(rebe, tmp_path, name):
    shutil.copytree(Path(__file__).parents[1] / "formats/2/adapters/rebe-random-seed0", tmp_path / "adapter")
    (tmp_path / name).write_text("[" * 100_000 + "]" * 100_000)
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": "Hi."}))
    predict = ["predict", tmp_path / name.partition("/")[0], tmp_path / "in.jsonl", "--out", tmp_path / "out.csv"]
    code, _, errors = rebe(*(["report", tmp_path] if name == "run.json" else predict))
    assert (code, "Cannot read" in errors) == (2, True)
