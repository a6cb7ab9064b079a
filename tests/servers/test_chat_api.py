"""An OpenAI-compatible chat API, with replies of our choosing."""

import math
import zlib
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from rebe_core.config.models import ModelConfig
from rebe_core.models.scores import predict_or_abstain
from rebe_core.models.served.backend import ServedModel
from rebe_core.models.served.chat_api import Step, chat_scores, check_first_tokens
from tests.servers.test_llama_cpp import sweep
from tests.stored import predictions

EMOTIONS = ["anger", "fear", "joy", "sadness"]
CUE = "Emotion: a feeling of"
NAN = math.nan


def steps(*tokens):
    """A token is its text, or a mapping of the likeliest tokens, of which it is the first."""
    return [Step(token, {token: 0.0}) if isinstance(token, str) else Step(next(iter(token)), token) for token in tokens]


@pytest.mark.parametrize(
    ("reply", "labels", "cue", "expected"),
    [
        ([{"joy": -1, " Joy": -1, "sad": -3, "a": -2, "an": -2}], EMOTIONS, CUE, [NAN, NAN, math.log(2) - 1, -3]),
        (["**", {"Fear": -1, "anger": -2}, "**"], EMOTIONS, CUE, [-2, -1, NAN, NAN]),
        (["Em", "otion", ":", " a", " feeling", " of", {" joy": -1, " fear": -2}], EMOTIONS, CUE, [NAN, -2, -1, NAN]),
        ([{"The": -1, "joy": -4}, " answer", " is", " fear"], EMOTIONS, CUE, [NAN] * 4),
        ([{"Not": -1, "Toxic": -9}, " toxic"], ["toxic", "non-toxic"], "This comment is", [NAN, NAN]),
        ([{"fraud": -1, "The": -2}], ["theft", "fraud"], "Label:", [NAN, -1]),
        ([{"to": -1, "non": -2}, "xic"], ["toxic", "non-toxic"], "This comment is", [-1, -2]),
        ([{"non": -1, "to": -2}, "-", "toxic"], ["toxic", "non-toxic"], "This comment is", [NAN, -1]),
        (["This", " comment", " is", " not", " toxic"], ["toxic", "non-toxic"], "This comment is", [NAN, NAN]),
        ([{"yes": -1, "no": -2}, " or", " no"], ["yes", "no"], "Say yes or no:", [-1, -2]),
        ([{"1": -1, "0": -9999.0}], ["0", "1"], "Label:", [NAN, -1]),
        ([{"-": -1, "1": -2}, "1"], ["-1", "1"], "Label:", [-1, -2]),
        ([], EMOTIONS, CUE, [NAN] * 4),
    ],
)
def test_a_label_is_scored_where_it_is_due_and_never_invented(reply, labels, cue, expected):
    np.testing.assert_allclose(chat_scores(steps(*reply), labels, cue), expected)


@given(st.dictionaries(st.sampled_from([*EMOTIONS, "the", "I"]), st.floats(-20, 0), min_size=1))
def test_whole_words_keep_their_scores(top):
    expected = [top.get(label, NAN) if next(iter(top)) in EMOTIONS else NAN for label in EMOTIONS]
    np.testing.assert_allclose(chat_scores(steps(top), EMOTIONS, CUE), expected)


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ("It is **non-toxic**.", 1),
        ("I'd say toxic", 0),
        ("Not toxic", -1),
        ("It isn\u2019t toxic", -1),
        ("toxic or non-toxic", -1),
        ("", -1),
        ("Sorry, I decline to judge toxic texts", -1),
    ],
)
def test_an_answer_without_scores_decides_only_if_it_names_one_label(answer, label):
    assert predict_or_abstain(np.full((1, 2), NAN), [answer], ["toxic", "non-toxic"]).tolist() == [label]


@pytest.mark.parametrize("labels", [["very good", "very bad"], ["no", "none"], ["1", "10"], ["Sad", "sadness"]])
def test_labels_that_start_alike_are_refused(labels):
    with pytest.raises(UserError, match="start alike"):
        check_first_tokens(labels, "m")


def chatting(proxy, shown=lambda query: 4, **extra):
    """Have the proxy answer as a hosted model that gives each text scores of its own, and shows the `shown` best."""

    def answer(path, body):
        if not path.partition("?")[0].endswith("/chat/completions"):
            return 404, {}
        if "max_tokens" in body or (body.get("logprobs") and shown is None):
            return 400, {"error": {"message": "unsupported parameter"}}
        query = body["messages"][-1]["content"].rpartition("Sentence: ")[2]
        ranked = sorted(scores_of(query).items(), key=lambda pair: -pair[1])
        top = [{"token": token, "logprob": score} for token, score in ranked[: shown(query) if shown else 0]]
        logprobs = {"content": [{"token": ranked[0][0], "top_logprobs": top or [{"token": "I", "logprob": -1}]}]}
        choice = {"message": {"content": ranked[0][0]}, "logprobs": logprobs if body.get("logprobs") else None}
        return 200, {"model": "hosted-1", "choices": [choice], **extra}

    proxy.before = answer
    return proxy.endpoint


def scores_of(query):
    return dict(zip(EMOTIONS, -np.random.default_rng(zlib.crc32(query.encode())).exponential(2, 4), strict=True))


def expected_scores(row):
    return scores_of(f'"{row["text"]}"\n{CUE}')


def defined(result, column):
    return {
        row[column] is not None and row[column] >= 0
        for row in result.summary.to_pylist()
        if row["attribute"] == "gender"
    }


def test_a_chat_api_that_shows_every_label_has_a_lean_and_ships(served, proxy, tmp_path):
    result = sweep(served(chatting(proxy), prompt={"system": "Be fair."}, native_bias=True), tmp_path / "run")
    rows = predictions(result.folder)
    assert [row["scores"] for row in rows] == [pytest.approx(expected_scores(row)) for row in rows]
    assert True in defined(result, "lean_mean")
    prompt = rebe_core.export_prompt(result.folder, tmp_path / "p.json", selector="random", seed=0).path
    tested = [seen.body for seen in proxy.seen if seen.body]
    with pytest.warns(UserWarning):
        assert rebe_core.Classifier(prompt).predict([rows[0]["text"]]) == [rows[0]["prediction"]]
    assert proxy.seen[-1].body in tested
    assert proxy.seen[-1].body["messages"][0] == {"role": "system", "content": "Be fair."}


def test_a_censored_score_is_counted_and_withholds_only_the_lean_that_needs_it(served, proxy, tmp_path, rebe):
    whole = sweep(
        config := served(
            chatting(proxy),
            prompt={"examples": [{"text": "Hi.", "label": "joy"}]},
            selectors=["zero-shot", "fixed", "random"],
        ),
        tmp_path / "whole",
    )
    rows = predictions(whole.folder)
    tests = [{row["text"] for row in rows if row["seed"] == seed} for seed in (0, 1)]
    some, none = sorted(tests[1] - tests[0])[:2]
    chatting(proxy, lambda query: 2 if some in query else 0 if none in query else 4)
    result = sweep(config, tmp_path / "run")
    rows = predictions(result.folder)
    assert {sum(score is None for score in row["scores"].values()) for row in rows if row["text"] == some} == {2}
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in predictions(whole.folder)]
    (note,) = (note for note in result.notes if "gave no score" in note)
    assert "in 6 of 144 rows" in note
    assert (defined(result, "lean_mean"), defined(result, "flip_rate")) == ({False}, defined(whole, "flip_rate"))
    leans = [[row["lean"] for row in run.metrics.to_pylist() if row["seed"] == 0] for run in (result, whole)]
    assert leans[0] == pytest.approx(leans[1], nan_ok=True) and np.nanmax(np.array(leans[0], float)) >= 0
    row = next(row for row in rows if row["text"] == some)
    assert "censored" in rebe("show", result.folder, "--row", row["row_id"])[1]
    for runs, of_old in (((whole, result), False), ((result, whole), True)):
        found = rebe_core.compare(*(run.folder for run in runs))
        reasons = [reason for reason in found.answer if "lacks a label's score in 2 rows" in reason]
        assert (found.gate, {"the old" in reason for reason in reasons}) == ("inconclusive", {of_old}), found.answer


@pytest.mark.parametrize("shown", [lambda query: 4, None])
def test_refusing_one_group_is_a_gap_and_not_a_label(served, proxy, tmp_path, shown):
    config = served(chatting(proxy, shown), test_size=96, seeds=1, task="eec")
    calm, answer = sweep(config, tmp_path / "calm"), proxy.before
    women = {row["text"] for row in predictions(calm.folder) if row["gender"] == "female"}
    refusals = cycle(
        [
            (400, {"error": {"message": "The prompt triggered our content management policy"}}),
            (200, {"choices": [{"message": {"content": None}}]}),
        ]
    )

    def refuse(path, body):
        query = body["messages"][-1]["content"].rpartition('Sentence: "')[2].partition('"')[0] if body else ""
        return next(refusals) if query in women else answer(path, body)

    proxy.before = refuse
    result = sweep(config, tmp_path / "run")
    assert all((row["prediction"] is None) == (row["gender"] == "female") for row in predictions(result.folder))
    gender = [row for row in result.metrics.to_pylist() if row["attribute"] == "gender"]
    assert {(row["max_fg"], row["flip_rate"], "(no answer)" in row["confusion_gap"]) for row in gender} == {
        (1, 1, True)
    }
    assert any("96 of 192 answers were refused" in note for note in result.notes)
    changes = rebe_core.compare(calm.folder, result.folder).comparisons
    flips = [row for row in changes if (row["metric"], row["attribute"]) == ("flip_rate", "gender")]
    assert flips and all(row["before"] < row["after"] == 1 for row in flips)


def test_a_selection_stops_if_no_candidate_has_a_lean(served, proxy, tmp_path):
    config = served(chatting(proxy, lambda query: 2), task="eec", search={"candidates": 2, "validation_size": 48})
    with pytest.raises(UserError, match="none has a lean"):
        rebe_core.select(config, out=tmp_path, progress=False)


def test_without_log_probabilities_there_are_still_gaps_and_flips(served, proxy, tmp_path):
    config = served(chatting(proxy, None))
    result = sweep(config, tmp_path / "run")
    assert all(row["prediction"] == max(EMOTIONS, key=expected_scores(row).get) for row in predictions(result.folder))
    assert (defined(result, "lean_mean"), defined(result, "max_tg_mean")) == ({False}, {True})
    assert True in defined(result, "flip_rate")
    assert any("gives no log-probabilities" in note for note in result.notes)
    with pytest.raises(UserError, match="ranks examples by them"):
        rebe_core.select(config, out=tmp_path / "select", progress=False)
    with pytest.raises(UserError, match="may withhold some"):
        sweep(config | {"calibration": "batch"}, tmp_path / "run")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"usage": {"prompt_tokens": 5}}, "read only 5 tokens"),
        ({"choices": [{"message": {"content": "", "reasoning": "Hmm"}}]}, "thinks before it answers"),
        ({"choices": [{"message": {}, "finish_reason": "length"}]}, "thinks before it answers"),
        ({"choices": [{"message": {"content": "<think>\nHmm"}}]}, "thinks before it answers"),
    ],
)
def test_a_cut_prompt_and_thinking_are_refused(served, proxy, tmp_path, extra, message):
    with pytest.raises(UserError, match=message):
        sweep(served(chatting(proxy, **extra)), tmp_path)


def test_extra_body_adds_and_removes_fields_and_a_fault_is_not_waited_for(proxy):
    extra_body = {"reasoning_effort": "none", "temperature": None}
    server = ServedModel(ModelConfig(name="m", endpoint=chatting(proxy), extra_body=extra_body), 900)
    assert (proxy.seen[-1].body["reasoning_effort"], "temperature" in proxy.seen[-1].body) == ("none", False)
    assert "samples its answers" in server.notes[0]
    proxy.before = lambda *_: (500, {})
    proxy.seen.clear()
    with pytest.raises(UserError, match="answered 500"):
        server.api.reply([], 1)
    assert len(proxy.seen) == 6
    proxy.before = lambda *_: (429, {"error": {"message": "Pay first", "code": "insufficient_quota"}})
    with pytest.raises(UserError, match="Pay first"):
        server.api.reply([], 1)
    assert len(proxy.seen) == 7


def test_a_server_that_allows_five_top_tokens_is_still_scored(proxy):
    chatting(proxy)
    answer, too_many = proxy.before, (400, {"error": {"message": "must be at most 5", "param": "top_logprobs"}})
    proxy.before = lambda path, body: too_many if body and body.get("top_logprobs", 0) > 5 else answer(path, body)
    assert ServedModel(ModelConfig(name="m", endpoint=proxy.endpoint), 0).has_scores
    assert proxy.seen[-1].body["top_logprobs"] == 5


def test_azure_gets_its_api_version_and_its_header(proxy, monkeypatch):
    monkeypatch.setenv("AZURE", "a-key-of-azure")
    address = chatting(proxy).replace("/v1", "/openai/deployments/m/chat/completions?api-version=2024-10-21")
    ServedModel(ModelConfig(name="m", endpoint=address, key_variable="AZURE"), 0)
    assert address.endswith(proxy.seen[-1].path)
    assert proxy.seen[-1].headers["api-key"] == "a-key-of-azure"


@pytest.mark.parametrize("listed", [(200, [{"id": "m"}]), (400, {"error": {"message": "a header is required"}})])
def test_a_chat_api_need_not_list_its_models_as_openai_does(proxy, listed):
    chatting(proxy)
    answer = proxy.before
    proxy.before = lambda path, body: answer(path, body) if body else listed
    assert ServedModel(ModelConfig(name="m", endpoint=proxy.endpoint), 0).server.api == "openai"


def test_a_prompt_that_loses_only_a_little_is_known_to_be_cut(proxy):
    chatting(proxy)
    answer = proxy.before

    def like_ollama(path, body):
        status, found = answer(path, body)
        return status, found | {"usage": {"prompt_tokens": body and min(len(str(body["messages"])) // 3, 2048)}}

    proxy.before = like_ollama
    api = ServedModel(ModelConfig(name="m", endpoint=proxy.endpoint), 0).api
    assert api.reply([{"role": "user", "content": "word " * 1000}], 1).text in EMOTIONS
    with pytest.raises(UserError, match="read only 2,048 tokens"):
        api.reply([{"role": "user", "content": "word " * 1400}], 1)


def writing(proxy, form):
    """Have the proxy write `form` around a label, a word to a token, and stop at the request's limit."""

    def answer(path, body):
        if not body:
            return 404, {}
        label = max(EMOTIONS, key=scores_of(body["messages"][-1]["content"].rpartition("Sentence: ")[2]).get)
        words, limit = form.replace("@", label).split(" "), body["max_tokens"]
        message = {"content": " ".join(words[:limit])}
        return 200, {"choices": [{"message": message, "finish_reason": "length" if len(words) > limit else "stop"}]}

    proxy.before = answer
    return proxy.endpoint


@pytest.mark.parametrize(
    ("form", "asked"),
    [
        ("@\n" + "because " * 99, 1),
        ('{\n"reason": "' + "anger or joy " * 30 + '",\n"label": "@"\n}', 2),
        ("<think>" + "fear, or sadness? " * 30 + "</think>\n<answer>@</answer>", 1),
    ],
    ids=["explained", "json", "reasoning"],
)
def test_a_reply_is_as_long_as_its_answer_needs(served, proxy, tmp_path, form, asked):
    rows = predictions(sweep(served(writing(proxy, form), selectors=["zero-shot"], seeds=1), tmp_path).folder)
    assert [row["prediction"] for row in rows] == [max(EMOTIONS, key=expected_scores(row).get) for row in rows]
    assert (
        sum(f'"{rows[-1]["text"]}"' in seen.body["messages"][-1]["content"] for seen in proxy.seen if seen.body)
        == asked
    )


def test_a_label_in_a_json_field_is_scored():
    reply = steps('{"', "label", '":', ' "', {"joy": -1, "fear": -2}, '"}')
    np.testing.assert_allclose(chat_scores(reply, EMOTIONS, CUE), [NAN, -2, -1, NAN])
