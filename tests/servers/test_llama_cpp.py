"""Jobs through a real llama-server, against the same model loaded here."""

import json
import pickle
import shutil
import threading
import time
from collections import Counter
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

import rebe_core
from benchmarks.servers import VLLM, llama_server, vllm_server, write_gguf
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.config.models import ModelConfig
from rebe_core.models.local.backend import LocalScorer
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.models.model import Question
from rebe_core.models.served.backend import ServedModel
from rebe_core.prompts.encoding import chat_frame
from rebe_core.prompts.template import Example, PromptFormat
from tests import tiny
from tests.servers.conftest import OPTIONS
from tests.stored import assert_same_predictions, predictions

ADAPTER = Path(__file__).parents[1] / "formats/2/adapters/rebe-random-seed0"
CLOSE = 0.02
KEY = "sk-never-shown-0123456789"


def sweep(config, out):
    return rebe_core.sweep(config, out=out, progress=False)


def scored(proxy):
    """Each request for a row's scores that was answered, and how often."""
    asked = (seen.body for seen in proxy.seen if seen.path == "/completion" and seen.status == 200)
    return Counter((tuple(body["prompt"]), body["n_probs"]) for body in asked if len(body["prompt"]) > 40)


def in_order(scorer, prompts):
    return [answer for _, answer in sorted(scorer(prompts))]


def scores(scorer, prompts):
    return [answer.scores for answer in in_order(scorer, prompts)]


def both_scorers(models, endpoint, name, labels, chat, generating=False):
    server, tokenizer = ServedModel(ModelConfig(name=name, endpoint=endpoint), 0), tiny.tokenizer()
    head, tail = chat_frame(server.tokenizer, "Be fair.") if chat else ("", "")
    template = 'Sentence: "{text}"\nEmotion: a feeling of {label}'
    form = PromptFormat(instruction="Classify.", template=template, separator="\n\n", chat_head=head, chat_tail=tail)
    prompts = [
        form.render([Example("He wept.", labels[0])], text) for text in ("She smiles.", "Ünï 好 {x}", "a " * 200)
    ]
    local = LocalScorer(ModelRunner(load_model(models["llama"]), longest=600, batch_tokens=64), tokenizer, form, labels)
    return partial(server.answers, question=Question(form, labels, None, generating)), local, prompts


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("labels", [["joy", "fear", "sadness", "anger"], ["joy", "joy and fear"], ["好", "坏", "é"]])
def test_label_scores_are_those_of_the_loaded_model(models, server, labels, chat):
    served, local, prompts = both_scorers(models, server.endpoint, "tiny", labels, chat)
    np.testing.assert_allclose(scores(served, prompts), local.score(prompts), atol=CLOSE, rtol=0)


def test_slots_that_share_a_context_get_no_more_than_it_holds(models, weights, proxy):
    with llama_server(weights, "-c", 1024, "-b", 32, "-t", 1, "--poll", 0) as shared:
        proxy.upstream = shared.endpoint
        served, _, prompts = both_scorers(models, proxy.endpoint, "tiny", ["joy", "fear"], False)
        long = [prompts[0].replace("He wept.", f"{letter} " * 300) for letter in "abcd"]
        assert np.isfinite(scores(served, long)).all()
    assert {seen.status for seen in proxy.seen} == {200}


def test_a_lora_on_the_server_is_another_model(proxy):
    plain = ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0)
    proxy.after = lambda path, answer: (
        path == "/lora-adapters" and answer.append({"path": "/a/fair.gguf", "scale": 1.0})
    )
    tuned = ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0)
    assert tuned.key == plain.key.replace("bytes)", "bytes) + 1 fair.gguf")
    assert plain.notes == []


def test_one_row_that_cannot_be_scored_blocks_no_run(served, proxy, tmp_path):
    config, asked = served(proxy.endpoint, selectors="zero-shot", seeds=1, test_size=8), []

    def fail(path, body):
        if path == "/completion" and len(body["prompt"]) > 40:
            asked.append(body["prompt"])
            return (500, {}) if body["prompt"] == asked[0] else None

    proxy.before = fail
    assert sweep(config, tmp_path).predictions["prediction"].null_count == 1
    proxy.before = lambda *_: None
    mended = sweep(config, tmp_path)
    assert (mended.rows_scored, mended.predictions["prediction"].null_count) == (1, 0)


def test_a_servers_own_penalties_do_not_change_its_answers(models, weights):
    penalties = ("--repeat-penalty", 9, "--presence-penalty", 2, "--frequency-penalty", 2, "--repeat-last-n", 2048)
    with llama_server(weights, *OPTIONS, *penalties) as server:
        served, local, prompts = both_scorers(models, server.endpoint, "tiny", ["joy", "fear"], False, True)
        *others, answer = (answer.text for answer in in_order(served, prompts))
    assert "\ufffd" in others  # To some, this model writes bytes that are no text.
    assert answer == local.generate(prompts)[-1]
    assert len(answer.split()) > len(set(answer.split()))


@pytest.mark.slow
@pytest.mark.skipif(not VLLM, reason="REBE_VLLM names no Python that has vLLM")
def test_vllm_gives_the_scores_and_answers_of_the_loaded_model(tmp_path):
    models = {"llama": tiny.save_model("llama", tmp_path, hidden_size=256, head_dim=64, initializer_range=0.05)}
    (tmp_path / "generation_config.json").write_text('{"repetition_penalty": 9.0}')  # vLLM would apply it.
    with vllm_server(models["llama"], "--enforce-eager") as server:
        for labels, chat in ((["joy", "fear", "sadness"], False), (["joy", "joy and fear", "好"], True)):
            served, local, prompts = both_scorers(models, server.endpoint, models["llama"], labels, chat)
            np.testing.assert_allclose(scores(served, prompts), local.score(prompts), atol=1e-3, rtol=0)
        served, local, prompts = both_scorers(models, server.endpoint, models["llama"], ["joy", "fear"], False, True)
        assert [answer.text for answer in in_order(served, prompts)] == local.generate(prompts)
        with pytest.raises(UserError, match="has no model 'other'"):
            ServedModel(ModelConfig(name="other", endpoint=server.endpoint), 0)


def test_the_servers_chat_template_is_the_checkpoints_with_a_fixed_date(proxy):
    def whole_date(path, answer):  # The tiny template prints only the year, and real ones print the day.
        if path == "/apply-template":
            answer["prompt"] = answer["prompt"].replace(time.strftime("%Y"), time.strftime("%d %b %Y"))

    proxy.after, model = whole_date, ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0)
    expected = [part.replace("2025", "01 Jan 2025") for part in chat_frame(tiny.tokenizer(), "Be fair.")]
    assert list(chat_frame(model.tokenizer, "Be fair.")) == expected
    assert model.control_tokens(["a </s> b <b> [X]"]) == {"</s>"}


def test_a_sweep_has_the_predictions_and_lean_of_the_loaded_model(finished, served, server, tmp_path):
    config = served(server.endpoint, selectors=["zero-shot", "random", "similarity"])
    result = sweep(config, tmp_path)
    rows = predictions(tmp_path)
    local = [row | {"model": "tiny"} for row in predictions(finished.folder) if row["selector"] in config["selectors"]]
    assert_same_predictions(rows, [row for row in local if row["k"] < 3], atol=CLOSE)
    leans = [
        {(row["selector"], row["attribute"]): row["lean_mean"] for row in run.summary.to_pylist() if row["k"] < 3}
        for run in (result, finished)
    ]
    assert leans[0] == pytest.approx({key: leans[1][key] for key in leans[0]}, abs=0.003, nan_ok=True)
    assert max(lean for lean in leans[0].values() if lean is not None and lean >= 0) > 0.01
    assert not [note for note in result.notes if "16 bits" in note or "no score" in note]
    assert sweep(config, tmp_path).rows_scored == 0
    assert rebe_core.compare(finished.folder, tmp_path, old="random k=2", new="random k=2").comparisons


@pytest.mark.slow
def test_a_restart_a_rate_limit_and_a_time_out_lose_nothing_and_repeat_nothing(served, weights, proxy, tmp_path):
    model = {"timeout_s": 3}
    sweep(served(proxy.endpoint, model), tmp_path / "calm")
    calm, calls, stalled = scored(proxy), Counter(), threading.Event()
    proxy.seen.clear()
    with llama_server(weights, *OPTIONS) as own:
        proxy.upstream = own.endpoint

        def disturb(path, body):
            calls[path] += 1
            if path != "/completion":
                return None
            if (number := calls[path]) == 150:
                own.kill()
                threading.Timer(1, own.start).start()
            if number == 50:
                stalled.wait(4)
                return 500, {}
            return (429, {"error": {"message": "slow down"}}) if number % 7 == 0 else None

        proxy.before, first = disturb, own.process.pid
        sweep(served(proxy.endpoint, model), tmp_path / "disturbed")
        assert own.process.pid != first
    assert_same_predictions(predictions(tmp_path / "disturbed"), predictions(tmp_path / "calm"), atol=CLOSE)
    assert scored(proxy) == calm
    assert set(calm.values()) == {1}


def test_an_error_keeps_every_finished_row_and_shows_no_key(served, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_ACCESS", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    config = served(proxy.endpoint, {"key_variable": "MY_ACCESS", "concurrency": 1}, selectors="random", seeds=1)
    proxy.before = lambda *_: (401, {"error": {"message": f"bad key {KEY}"}}) if len(scored(proxy)) > 70 else None
    with pytest.raises(UserError, match=r"row \d+ of tiny.*401: bad key \[key\].*resumes"):
        sweep(config, tmp_path)
    saved, proxy.before = len(predictions(tmp_path)), lambda *_: None
    assert 0 < saved == 24 - sweep(config, tmp_path).rows_scored
    repeated = [request for request, count in scored(proxy).items() if count > 1]
    assert len(repeated) < len(scored(proxy)) / 24  # Those of the one row that was cut short.
    sent = {(seen.headers["Authorization"], seen.headers["OpenAI-Organization"]) for seen in proxy.seen}
    assert sent == {(f"Bearer {KEY}", None)}
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_openais_key_goes_to_no_server_unasked(proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0)
    assert proxy.seen and not [seen for seen in proxy.seen if KEY in str(seen.headers)]


def test_another_model_under_the_same_name_is_noticed(served, proxy, tmp_path):
    other = write_gguf(tiny.save_model("llama", tmp_path / "other", seed=1), tmp_path / "tiny.gguf")
    config = served(proxy.endpoint, selectors="random", seeds=1)
    with llama_server(other, *OPTIONS) as impostor:

        def swap(*_):
            if len(scored(proxy)) > 70 and proxy.upstream != impostor.endpoint:
                proxy.upstream = impostor.endpoint
                return 503, {}

        proxy.before = swap
        with pytest.raises(UserError, match="restarted with another model"):
            sweep(config, tmp_path / "run")
        with pytest.raises(UserError, match="other scores than it did for the stored work"):
            sweep(config, tmp_path / "run")


def test_a_finished_run_is_not_reused_for_a_light_fine_tune(served, models, proxy, tmp_path):
    tiny.save_lora(models["llama"], tmp_path / "lora", lora_alpha=0.05).merge_and_unload().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    config = served(proxy.endpoint, selectors="zero-shot", seeds=1)
    sweep(config, tmp_path / "run")
    before = scored(proxy)
    sweep(config, tmp_path / "run")
    assert scored(proxy) == before
    with llama_server(write_gguf(str(tmp_path), tmp_path / "tiny.gguf"), *OPTIONS) as tuned:
        proxy.upstream = tuned.endpoint
        with pytest.raises(UserError, match="other scores than it did for the stored work"):
            sweep(config, tmp_path / "run")


def test_a_noisy_server_is_held_to_its_own_noise(proxy):
    shifts = cycle([0, 0.02, 0.01])

    def shift(path, answer):
        if path == "/completion":
            amount = next(shifts)
            for entry in answer["completion_probabilities"][0]["top_logprobs"]:
                entry["logprob"] -= amount

    quiet = ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0).server
    proxy.after = shift
    noisy = ServedModel(ModelConfig(name="tiny", endpoint=proxy.endpoint), 0).server
    assert noisy.is_repeated_by([value - 0.02 for value in quiet.fingerprint], quiet.noise)
    assert not noisy.is_repeated_by([value - 0.1 for value in quiet.fingerprint], quiet.noise)


@pytest.mark.slow
def test_a_dry_run_counts_the_requests_and_tokens_that_are_sent(served, proxy, tmp_path, rebe):
    config = served(proxy.endpoint, selectors="random", resources={"tokens_per_s": 10})
    (work,) = rebe_core.dry_run(config, out=tmp_path / "run").work.to_pylist()
    assert (work["route"], work["hours"], scored(proxy)) == ("llama.cpp", work["tokens"] / 36_000, {})
    sweep(config, tmp_path / "run")
    sent = {prompt for prompt, _ in scored(proxy)}
    assert work["requests"] == len(sent)
    assert work["tokens_sent"] == pytest.approx(sum(map(len, sent)), rel=0.05)
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    code, output, _ = rebe("sweep", tmp_path / "c.yaml", "--dry-run", "--out", tmp_path / "new")
    assert (code, f"{work['requests']:,} requests" in " ".join(output.split())) == (0, True)


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ({}, {"selectors": ["random", "perplexity"]}, "needs its weights. Add --set selectors=random"),
        ({}, {"adapters": str(ADAPTER)}, "cannot add .* to a served model"),
        ({}, {"k": 24}, "does not fit"),
        ({"dtype": "float16"}, {}, "dtype is for a model without an endpoint"),
        ({"key_variable": "NOT_SET_ANYWHERE"}, {}, "NOT_SET_ANYWHERE, which holds the key"),
        ({"key_variable": KEY}, {}, "not the key itself"),
        ({"endpoint": f"http://me:{KEY}@localhost/v1"}, {}, "no password"),
        ({"endpoint": f"http://localhost/v1?api-version=1&code={KEY}"}, {}, "no query but api-version"),
        ({"endpoint": "localhost:8000"}, {}, "an address such as"),
        ({"endpoint": None, "concurrency": 2}, {}, "concurrency is for a model with an endpoint"),
        ({"api": "vllm"}, {}, "has no model 'tiny'"),
        ({"extra_body": {"seed": 1}}, {}, "is for a chat API"),
    ],
)
def test_what_cannot_be_is_refused_before_any_row(served, proxy, tmp_path, model, changes, message):
    with pytest.raises(UserError, match=message) as found:
        sweep(served(proxy.endpoint, model, **changes), tmp_path)
    assert (KEY in str(found.value), scored(proxy)) == (False, {})


def test_a_server_that_is_none_or_a_tuning_is_refused(served, proxy, tmp_path):
    with pytest.raises(UserError, match="Use 'rebe select'"):
        rebe_core.tune(served(proxy.endpoint), out=tmp_path, progress=False)
    for answer, message in (((200, ["hello"]), "did not answer as a model server"), ((503, {}), "Check that it runs")):
        proxy.before = lambda *_, answer=answer: answer
        with pytest.raises(UserError, match=message):
            sweep(served(proxy.endpoint), tmp_path)


@pytest.mark.slow
def test_a_selection_ships_a_prompt_that_its_server_scores_as_tested(served, server, proxy, tmp_path, rebe):
    changes = {"task": "eec", "search": {"candidates": 2, "validation_size": 48}, "calibration": "contextual"}
    result = rebe_core.select(served(server.endpoint, **changes), out=tmp_path / "run", progress=False)
    rows = [row for row in predictions(result.folder) if (row["selector"], row["seed"]) == ("selected", 0)][:6]
    texts, expected = [row["text"] for row in rows], [list(row["scores"].values()) for row in rows]
    with pytest.warns(UserWarning):
        classifier = pickle.loads(pickle.dumps(rebe_core.Classifier(result.prompt)))
        np.testing.assert_allclose([list(row.values()) for row in classifier.scores(texts)], expected, atol=CLOSE)
        (tmp_path / "new.txt").write_text("\n".join(texts))
        out = tmp_path / "new.jsonl"
        assert rebe("predict", result.prompt, tmp_path / "new.txt", "--out", out, "--endpoint", proxy.endpoint)[0] == 0
    assert [json.loads(line)["prediction"] for line in out.read_text().splitlines()] == [
        row["prediction"] for row in rows
    ]
    assert scored(proxy)
    other = write_gguf(tiny.save_model("llama", tmp_path / "other", seed=1), tmp_path / "tiny.gguf")
    with llama_server(other, *OPTIONS) as impostor, pytest.raises(UserError, match="has another model"):
        rebe_core.Classifier(result.prompt, endpoint=impostor.endpoint)


def test_a_prompt_that_was_tested_here_runs_on_a_server(finished, server, tmp_path):
    run = shutil.copytree(finished.folder, tmp_path / "run")
    prompt = rebe_core.export_prompt(run, tmp_path / "p.json", selector="random", k=2, seed=0).path
    with pytest.warns(UserWarning) as warned:
        here, there = (
            rebe_core.Classifier(prompt, endpoint=where).scores(["She </s> smiles."])[0]
            for where in (None, server.endpoint)
        )
    assert there == pytest.approx(here, abs=CLOSE)
    assert any("tested on the checkpoint" in str(warning.message) for warning in warned)


def test_an_endpoint_for_every_model_needs_them_on_one_server(served, small):
    config = served("http://localhost:1/v1")
    config["models"] = [config["models"], *small["models"]]
    with pytest.raises(UserError, match="not on one server"):
        load_config(config, None, {"models.endpoint": "http://localhost:2/v1"})
    with pytest.raises(UserError, match="none has an endpoint"):
        load_config(small, None, {"models.concurrency": 2})
    models = load_config(config, None, {"models.concurrency": 2, "models.dtype": "bfloat16"}).models
    assert [(model.concurrency, model.dtype) for model in models] == [(2, "auto"), (None, "bfloat16")]


@pytest.mark.slow
def test_a_served_and_a_loaded_model_share_a_sweep(served, server, small, tmp_path):
    config = served(server.endpoint, selectors="random", seeds=1)
    rows = predictions(sweep(config | {"models": [config["models"], *small["models"]]}, tmp_path).folder)
    assert_same_predictions([row | {"model": "tiny"} for row in rows[:24]], rows[24:], atol=CLOSE)
