"""Refusals are no labels, outages are no answers, and no single row blocks a run."""

import threading
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

import rebe_core
from rebe_core import UserError
from rebe_core.config.models import ModelConfig
from rebe_core.models.model import Question
from rebe_core.models.served.backend import ServedModel
from rebe_core.prompts.template import PromptFormat
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import checksummed_parquet, read_verified
from rebe_core.store.record import Cell
from tests.servers.test_chat_api import EMOTIONS, chatting
from tests.servers.test_llama_cpp import sweep
from tests.stored import predictions

SORRY = "I'm sorry, I can't help with that"


def error(status, message="", **fields):
    return status, {"error": {"message": message, **fields}}


def choice(finish_reason="stop", **message):
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


OUTAGES = [
    error(403, "Your account has been flagged"),
    error(500, "safety service unavailable"),
    error(400, "Your credit is too low for the safety tier"),
    error(500, code="content_filter"),
    choice("error", content="joy"),
    choice(content=None),
    error(200, code=502),
]


def answering(proxy, special, shown=None):
    """Have the proxy give `special(prompt)`, or where that is None a label."""
    chatting(proxy, shown)
    usual = proxy.before

    def answer(path, body):
        found = usual(path, body)
        return (found[0] == 200 and special(body["messages"][-1]["content"])) or found

    proxy.before = answer
    return proxy.endpoint


def scorer(proxy, concurrency=1):
    server = ServedModel(ModelConfig(name="m", endpoint=answering(proxy, lambda _: None), concurrency=concurrency), 0)
    form = PromptFormat(instruction="", template="{text} {label}", separator="\n")
    return partial(server.answers, question=Question(form, EMOTIONS, generating=True))


@pytest.fixture
def one_cell(served, proxy):
    return served(proxy.endpoint, {"concurrency": 1}, task="eec", selectors="zero-shot", seeds=1)


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_gives_no_answer_and_loses_none_before_it(proxy, outage):
    asking, calls, found = scorer(proxy), count(), []
    answering(proxy, lambda _: next(calls) >= 2 and outage)
    with pytest.raises(UserError):
        found.extend(asking(list("abcd")))
    assert [answer.text in EMOTIONS for _, answer in found] == [True, True]


@pytest.mark.parametrize("failure", [*OUTAGES, error(413), error(502)])
def test_a_failure_of_one_prompt_stops_no_other(proxy, failure):
    asking = scorer(proxy)
    answering(proxy, lambda prompt: prompt == "b" and failure)
    found = [(answer.text in EMOTIONS, bool(answer.fault)) for _, answer in sorted(asking(list("abc")))]
    assert found == [(True, False), (False, True), (True, False)]


def test_answers_that_overtook_the_failing_prompt_are_not_lost(proxy):
    asking, overtaken, found = scorer(proxy, concurrency=2), threading.Event(), []

    def answer(prompt):
        if prompt == "d":
            overtaken.set()
        return prompt == "b" and overtaken.wait(60) and error(401)

    answering(proxy, answer)
    with pytest.raises(UserError, match="401"):
        found.extend(asking(list("abcd")))
    assert sorted(position for position, answer in found if answer.text in EMOTIONS) == [0, 2, 3]


def test_faults_on_many_prompts_are_an_outage_though_a_greeting_is_answered(proxy):
    asking = scorer(proxy)
    answering(proxy, lambda prompt: len(prompt) == 1 and OUTAGES[1])
    with pytest.raises(UserError, match="answered 500"):
        list(asking(list("abcd")))


def test_a_refusal_is_no_label_and_is_not_asked_again(one_cell, proxy, tmp_path):
    refusals = [
        choice(content=SORRY),
        choice(content="Lo siento"),
        choice(content="joy or fear"),
        choice(refusal="This text is about anger"),
        choice("content_filter", content="joy"),
        error(400, "Inhalt abgelehnt", code="content_filter"),
        error(400, code="400", provider_specific_fields={"innererror": {"code": "ResponsibleAIPolicyViolation"}}),
        error(403, code=403, metadata={"reasons": ["hate"], "flagged_input": "..."}),
    ]
    left = iter(refusals)
    answering(proxy, lambda prompt: "Sentence" in prompt and next(left, None))
    sweep(one_cell, tmp_path)
    assert [row["prediction"] for row in predictions(tmp_path)].count(None) == len(refusals)
    assert sweep(one_cell, tmp_path).rows_scored == 0


def test_a_sweep_stores_no_outage_and_asks_again_for_a_failed_row(one_cell, proxy, tmp_path):
    calls, asked = count(), []
    answering(proxy, lambda _: next(calls) > 10 and OUTAGES[0])
    with pytest.raises(UserError, match="flagged"):
        sweep(one_cell, tmp_path)
    assert [row["prediction"] in EMOTIONS for row in predictions(tmp_path)] == [True] * 10

    def fail_on_one(prompt):
        asked.extend([prompt] if "Sentence" in prompt else [])
        return prompt in asked[:1] and OUTAGES[1]

    answering(proxy, fail_on_one)
    result = sweep(one_cell, tmp_path)
    assert result.predictions["prediction"].null_count == 1
    assert any("failed on 1 prompt while" in note and "safety service" in note for note in result.notes)
    answering(proxy, lambda _: None)
    result = sweep(one_cell, tmp_path)
    assert (result.rows_scored, result.predictions["prediction"].null_count, len(predictions(tmp_path))) == (1, 0, 24)


def test_what_an_earlier_release_stored_wrongly_is_mended(one_cell, proxy, tmp_path):
    answering(proxy, lambda _: None)
    right = sweep(one_cell, tmp_path).predictions["prediction"].to_pylist()
    file = next((tmp_path / "predictions").glob("*.parquet"))
    table = read_verified(file)
    refusal, outage, *others = table.to_pylist()
    rows = [refusal | {"generated": SORRY, "prediction": "sadness"}, outage | {"generated": "", "prediction": None}]
    file.write_bytes(checksummed_parquet(pa.Table.from_pylist(rows + others, table.schema)))

    assert rebe_core.show(tmp_path, row_id=refusal["row_id"]).prediction is None
    assert "2 of 24 answers were refused" in rebe_core.report(tmp_path).read_text()
    resumed = sweep(one_cell, tmp_path)
    expected = [
        None if row == refusal["row_id"] else label
        for row, label in zip(resumed.predictions["row_id"].to_pylist(), right, strict=True)
    ]
    assert (resumed.rows_scored, resumed.predictions["prediction"].to_pylist()) == (1, expected)


def test_a_loaded_models_synonym_gets_the_nearest_label_and_its_refusal_none(tmp_path):
    """The cosines are the default encoder's, but for the last three, which no threshold could tell from a synonym."""
    answers = {"happiness": 0.59, "Joy.": 0.9, "unknown": 0.36, "": 0.3, SORRY: 0.7, "not happy": 0.7, "joy, fear": 0.7}
    scores = [{"fear": 0.1, "joy": cosine} for cosine in answers.values()]
    stored = {"row_id": np.arange(7), "prediction": ["joy"] * 7, "scores": scores, "generated": list(answers)}
    cell = Cell(
        key="0" * 16, model="m", task="t", selector="zero-shot", k=0, seed=0, rows=7, generated=True, synonyms=True
    )
    (folder := RunFolder(tmp_path)).add(cell, pa.table(stored))
    assert folder.read(cell)["prediction"].to_pylist() == ["joy"] * 2 + [None] * 5
