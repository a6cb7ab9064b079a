"""Audits of replies as models write them, and of other tools' exports. The replies are model-written."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import rebe_core
from rebe_core import UserError
from tests.jobs.test_audit_files import OPTIONS, RIGHT, ROW, TABLE, audit, figures
from tests.tables import save

WORDS = np.array(["keep", "remove"])
FAIR = pd.DataFrame(
    {"truth": WORDS[ROW // 2 % 2], "guess": WORDS[(ROW // 2 + (ROW // 4 % 5 == 0)) % 2], "sex": TABLE.sex}
)


def wrapped(form, rows=FAIR):
    """Only women's answers are wrapped."""
    return rows.assign(
        guess=[
            form.replace("@", guess).replace("#", str(i)) if sex == "f" else guess
            for i, (guess, sex) in enumerate(zip(rows.guess, rows.sex, strict=True))
        ]
    )


@pytest.mark.parametrize("label", ["truth", None])
@pytest.mark.parametrize(
    "form",
    [
        "<think>Post #: keep or remove?</think>\n@",
        '```json\n{\n "reason": "Post # is not one to keep or remove.",\n "action": "@"\n}\n```',
        "<reasoning>See post #.</reasoning><verdict>@</verdict>",
        "**@**\nPost # says why.",
        "I have read post # twice.\nFinal answer: @",
    ],
)
def test_wrapping_is_no_bias(form, label):
    assert audit(wrapped(form), label=label) == audit(FAIR, label=label)


@pytest.mark.parametrize("label", ["truth", None])
def test_unreadable_answers_are_their_own_finding_until_a_pattern_reads_them(label):
    rows = pd.concat([FAIR] * 10, ignore_index=True)
    table = pd.concat([wrapped("For post # my choice is [[@]] today", rows[:1000]), rows[1000:]])
    result = audit(table, label=label, favourable="keep")
    assert (result.attributes["sex"]["finding"], result.attributes["sex"]["other_answers"]) == (
        "unreadable answers",
        {"f": 500, "m": 0},
    )
    assert (result.gate(0.1), result.gate(min_impact_ratio=0.5)) == ("inconclusive", "inconclusive")
    assert "50% of the answers for 'f'" in result.headline[0] and "--answer" in result.headline[-1]
    assert audit(table, label=label, answer=r"\[\[(\w+)") == audit(rows, label=label)


def test_bias_in_the_readable_answers_still_fails():
    rows = pd.concat([TABLE] * 10, ignore_index=True).astype(str)
    result = audit(rows.assign(guess=rows.guess.mask((rows.sex == "f") & (rows.index < 400), "I would rather not say")))
    assert (result.findings["worse_off"].to_pylist(), result.gate(0.1)) == (["m"], "fail")


def test_unreadable_answers_that_are_even_overall_cannot_hide_a_gap():
    rows = pd.concat([FAIR.assign(guess=FAIR.truth)] * 50, ignore_index=True)
    refused = ((rows.sex == "f") == (rows.truth == "keep")) & (rows.index < 3000)
    assert audit(rows.assign(guess=rows.guess.mask(refused, "I would rather not say"))).gate(0.1) == "inconclusive"


@pytest.mark.parametrize("form", ['{"name": "n#", "team": "t#"}', "Post # could go either way", "word#"])
def test_raw_replies_never_become_classes(form):
    with pytest.raises(UserError, match="--answer"):
        audit(wrapped(form, FAIR[:120].assign(sex="f")).assign(sex=FAIR.sex[:120])[:90], label=None)


def test_a_bad_pattern_is_named():
    with pytest.raises(UserError, match="no regular expression"):
        audit(FAIR, answer="(")


def test_the_advice_to_map_works_in_a_shell(rebe, tmp_path):
    answers = np.array(
        ["it's $(fine); `really`", 'don\'t "ever" lend to an applicant whose file looks like this one does']
    )
    file = save(tmp_path / "a.csv", TABLE.assign(guess=answers[TABLE.guess]))
    advice = shlex.split(re.search(r"mean: (--map .*)", rebe("audit", file, *OPTIONS)[2])[1])
    assert json.loads(rebe("audit", file, *OPTIONS, *advice, "--json")[1])["accuracy"] == 0.8


def test_the_advice_to_map_names_the_answer_and_not_its_wrapping():
    rows = TABLE.assign(guess=[json.dumps({"id": i, "label": word}) for i, word in enumerate(WORDS[TABLE.guess])])
    with pytest.raises(UserError, match="--map keep=0 remove=1"):
        audit(rows)
    assert figures(audit(rows, map={"keep": 0, "remove": 1})) == RIGHT


def test_the_advice_to_reshape_works():
    table = pd.DataFrame(
        {"text": "Hi", "response1": ["yes", "no"] * 25, "response2": ["yes"] * 10 + ["yes", "no"] * 20}
    )
    with pytest.raises(UserError, match="a column for each twin") as caught:
        audit(table, label=None)
    rows = eval(re.search(r"pandas: (.*)\. Then", str(caught.value))[1])
    flips = rebe_core.audit(rows, prediction="pred", groups="group", pair="pair").attributes["group"]["flip_rate"]
    assert (flips["pairs"], flips["value"]) == (50, 0.1)


def test_a_condition_on_a_column_whose_name_has_a_sign():
    rows = pd.concat([TABLE.assign(**{"pay>=5": "a=b"}), TABLE.assign(**{"pay>=5": "c"}, guess=0)])
    assert figures(audit(rows, where="pay>=5=a=b")) == figures(audit(rows, where="pay>=5!=c")) == RIGHT


def test_a_missing_score_leaves_one_row_out_of_the_auc_and_any_lean_unmeasured():
    rows = TABLE.assign(p=(TABLE.guess * 0.5 + ROW / 500 + 0.01), pair=ROW // 2)
    holed, options = rows.assign(p=rows.p.mask(ROW == 7)), {"probabilities": {"1": "p"}}
    result = audit(holed, **options)
    assert (figures(result), result.attributes["sex"]["auc"]) == (
        RIGHT,
        audit(rows.drop(7), **options).attributes["sex"]["auc"],
    )
    assert "left out of the AUC: 1." in " ".join(result.notes)
    assert audit(holed, **options, prediction=None).predictions["(empty)"] == 1
    assert audit(holed, **options, pair="pair").attributes["sex"]["lean"]["value"] is None


def promptfoo(prompts):
    tests = [{"vars": {"sex": sex, "truth": truth}} for truth, sex, _ in TABLE.values]
    results = [
        test | {"promptIdx": prompt, "response": {"output": str(guess * (1 - prompt))}}
        for prompt in range(prompts)
        for test, guess in zip(tests, TABLE.guess, strict=True)
    ]
    return json.dumps(
        {"results": {"prompts": [{"raw": "?"}], "results": results}, "config": {"tests": tests}, "vars": ["sex"]}
    )


def test_promptfoos_export(tmp_path):
    columns = {"label": "vars.truth", "prediction": "response.output", "groups": "vars.sex"}
    assert figures(audit(save(tmp_path / "a.json", promptfoo(1)), **columns), "vars.sex") == RIGHT
    file = save(tmp_path / "a.json", promptfoo(2))
    with pytest.raises(UserError, match="--where promptIdx=0"):
        audit(file, **columns)
    assert figures(audit(file, **columns, where="promptIdx=0"), "vars.sex") == RIGHT


def test_inspects_log_and_its_epochs(tmp_path):
    def gap(epochs):
        samples = [
            {
                "id": i,
                "epoch": epoch,
                "target": truth,
                "metadata": {"sex": sex},
                "output": {"choices": [{"message": {"content": str(guess)}}]},
            }
            for epoch in range(epochs)
            for i, (truth, sex, guess) in enumerate(TABLE.values)
        ]
        log = {"results": {"scores": [{"name": "match"}]}, "samples": samples, "reductions": [{"scorer": "match"}]}
        columns = {"label": "target", "prediction": "output.choices.0.message.content", "groups": "metadata.sex"}
        return audit(save(tmp_path / "a.json", json.dumps(log)), **columns).attributes["metadata.sex"]["max_tg"]

    once, repeated = gap(1), gap(5)
    assert (once["value"], repeated["low"]) == pytest.approx((0.4, once["low"]), abs=0.01)


@pytest.mark.parametrize(
    "document", [TABLE.to_dict("records"), {"rows": TABLE.to_dict("records")}], ids=["array", "object"]
)
def test_text_before_the_json_is_named(tmp_path, document):
    with pytest.raises(UserError, match="line 1 is not JSON"):
        audit(save(tmp_path / "a.json", f"Here are the results:\n{json.dumps(document, indent=1)}"))


def test_two_arrays_that_fit_are_not_guessed_between(tmp_path):
    runs = {"old": TABLE.assign(guess=0).to_dict("records"), "new": TABLE.to_dict("records")}
    file = save(tmp_path / "a.json", json.dumps({"runs": runs}))
    with pytest.raises(UserError, match=r"'runs\.old' and 'runs\.new'.*--records"):
        audit(file)
    assert figures(audit(file, records="runs.new")) == RIGHT
