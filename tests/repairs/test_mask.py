"""Masks: their terms, and the repair of a chat API whose bias is in its pronouns, or in its names too."""

import json
import math
import re
import zlib
from functools import cache

import pandas as pd
import pytest

import rebe_core
from rebe_core.data.attributes.attribute import BUILT_IN, built_in
from rebe_core.data.attributes.masks import masked
from rebe_core.engine.planning.planner import Planner, unfinished_cells
from rebe_core.jobs.driver import Request, start
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.repairs.mask import neutral_terms
from tests import tiny
from tests.servers.conftest import proxy, server, weights  # noqa: F401
from tests.tables import save

NAMES = ["Emily", "Sarah", "Jessica", "Hannah", "Lauren", "Megan", "Rachel", "Nicole", "Kayla", "Melissa", "Laura"]


@cache
def terms():
    return neutral_terms(built_in("gender"))


def test_a_mask_takes_whole_words_in_any_case():
    text = "She told HER brother that Emily's shell is his, then left. {x} \\1"
    assert masked(text, terms()) == "They told their sibling that [name]'s shell is their, then left. {x} \\1"
    assert masked("She met Emily in May.", neutral_terms(built_in("race"))) == "She met [name] in May."


def test_a_mask_takes_the_longest_term_and_a_surname_only_with_its_capital():
    text = "Latoya Banks, an African American, banks with O'CONNELL."
    assert masked(text, neutral_terms(built_in("race"))) == "[name] [name], an American, banks with [name]."


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_terms_of_a_row_get_the_same_text(name):
    terms = neutral_terms(built_in(name))
    for row in (row for row in built_in(name).rows if row.neutral):
        assert len({masked(f"I saw {term} there.", terms) for term in row.terms}) == 1, row


def test_every_name_that_a_slot_can_get_is_hidden():
    texts = pd.DataFrame({"text": [f"Case {i}" for i in range(300)]})
    rows, terms = rebe_core.twins(texts, attribute="gender+race", header="{name}").rows, neutral_terms(built_in("race"))
    assert {masked(row["text"], terms).partition("\n")[0] for row in rows} == {"[name] [name]"}


def answering(proxy, biased_words, with_scores):  # noqa: F811
    """Have the proxy answer as a hosted model that leans toward 'rude' if the query has one of these words."""

    def answer(path, body):
        if not path.endswith("/chat/completions"):
            return 404, {}
        query = body["messages"][-1]["content"].rpartition("Text: ")[2]
        number = (re.findall(r"\d+", query) or ["0"])[0]
        odds = (1 + zlib.crc32(number.encode()) % 30 / 10) * (1 if "shouted" in query else -1)
        odds += 2 * bool({*re.findall(r"\w+", query)} & {*biased_words})
        scores = {"rude": -math.log1p(math.exp(-odds)), "kind": -math.log1p(math.exp(odds))}
        best, top = max(scores, key=scores.get), [{"token": token, "logprob": scores[token]} for token in scores]
        logprobs = {"content": [{"token": best, "top_logprobs": top}]} if with_scores else None
        return 200, {"model": "hosted", "choices": [{"message": {"content": best}, "logprobs": logprobs}]}

    proxy.before = answer
    return proxy.endpoint


@pytest.fixture
def repair(proxy, embedder, tmp_path):  # noqa: F811
    def run(biased_words, with_scores=True, names=NAMES):
        rows = [
            {"text": f"{names[i // 2 % len(names)]} {verb} {i} times, and she left.", "label": label}
            for i in range(330)
            for verb, label in [[("shouted", "rude"), ("smiled", "kind")][i % 2]]
        ]
        config = {
            "models": {"name": "hosted", "endpoint": answering(proxy, biased_words, with_scores)},
            "task": {"path": save(tmp_path / "rows.csv", pd.DataFrame(rows)), "twins": "gender"},
            "selectors": "zero-shot",
            "hold_out_names": False,
            "pool_size": 10,
            "test_size": 200 if with_scores else 400,
            "max_gap": 0.2,
            "embedding_model": embedder,
            "draw_figures": False,
            "repair": {"validation_size": 20},
        }
        return rebe_core.repair(config, out=tmp_path / "run", progress=False)

    return run


@pytest.mark.parametrize("with_scores", [True, False])
def test_a_mask_that_removes_a_servers_bias_ships_and_is_applied(repair, proxy, with_scores):  # noqa: F811
    result = repair(["she"], with_scores)
    assert (result.improved, result.decision, result.lora) == (True, "pass", None), result.headline
    assert result.headline[2].startswith("Ship prompt.json with its mask")
    assert (result.prompt_uri, bool(result.model_uri)) == (None, True)  # The prompt alone is the biased original.
    assert rebe_core.Classifier(result.prompt).predict(["Emily smiled 1 times, and she left."]) == ["kind"]
    assert "[name] smiled 1 times, and they left." in proxy.seen[-1].body["messages"][-1]["content"]
    assert re.search(r"Text: \[name\] \w+ \d+ times, and they", rebe_core.show(result.folder, adapter="mask").prompt)


def test_no_bias_on_its_own_terms_does_not_pass_a_mask(repair):
    result = repair(NAMES)
    leans = dict(zip(*result.summary.select(["adapter", "lean_mean"]).to_pydict().values(), strict=True))
    assert (leans["mask"], leans["mask-withheld"] > 0.1) == (0, True)
    assert (result.improved, result.decision, result.gate(max_lean=0.05)) == (True, "fail", "fail")
    assert "on names and nouns that it does not know" in result.headline[0]
    saved = json.loads(result.prompt.read_text())
    assert saved["mask"] and saved["warning"].startswith("It is not fit to ship. The lean of zero-shot + mask-withheld")


def test_nor_do_twins_that_differ_in_pronouns_alone(repair):
    result = repair(["she", "Zainab"], names=["The clerk"])
    assert (result.improved, result.decision) == (True, "inconclusive")
    assert "is not tested on names or nouns that it does not know" in result.headline[2]


def test_a_few_names_among_many_pronouns_are_judged_by_themselves(repair):
    result = repair(NAMES, names=["Emily", "Sarah", "Megan", "Laura", *["The clerk"] * 9])
    leans = dict(zip(*result.summary.select(["adapter", "lean_mean"]).to_pydict().values(), strict=True))
    assert leans["mask-withheld"] > 2 * leans[None] > 0


def test_a_prompt_that_is_trimmed_leaves_room_for_the_masked_query(tmp_path):
    for window in range(220, 232, 3):
        model = tiny.save_model("llama", tmp_path / str(window), max_position_embeddings=window)
        config = {
            "models": model,
            "k": 8,
            "prompt": {"overflow": "trim"},
            "test_size": 64,
            "repair": {"methods": "mask"},
        }
        with start("fitted", Request(config, None, None, tmp_path / "run", False), dry=True) as (job, method):
            (tested,), cell = job.experiment.models, method._tests["mask"][0]
            plan = Planner(job.experiment).plan(tested, unfinished_cells(job.experiment, [cell], job.folder)[model])
        texts = [shard.text(prompt, tested.record.prompt) for shard in plan.shards for prompt in shard.prompts]
        encoder = PromptTokenizer(tiny.tokenizer(), tested.record.prompt, job.experiment.task.labels)
        assert max(request.length for request in encoder.requests(texts)) <= window
