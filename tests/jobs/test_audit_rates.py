"""Selection rates and impact ratios in an audit, on made-up applicants."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from scipy.stats import ttest_ind, ttest_rel

import rebe_core
from rebe_core import UserError
from tests.tables import save

HIRED = {"prediction": "decision", "favourable": "hire"}
OPTIONS = ["--prediction", "decision", "--favourable", "hire"]


def counts(**groups):
    """A table of counts, from each group's (selected, rows)."""
    lines = [(name, "hire", hired) for name, (hired, _) in groups.items()]
    lines += [(name, "reject", rows - hired) for name, (hired, rows) in groups.items()]
    return pd.DataFrame(lines, columns=["race", "decision", "people"])


def of_counts(*, exclude_small=False, **groups):
    return rebe_core.audit(counts(**groups), **HIRED, groups="race", weight="people", exclude_small=exclude_small)


def applicants(rows=3000, seed=0):
    """Black women score 12 points less than the others."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"sex": rng.choice(["female", "male"], rows)})
    table["race"] = rng.choice(["Asian", "Black", "Pacific Islander", "White"], rows, p=[0.2, 0.29, 0.01, 0.5])
    table["score"] = (rng.normal(60, 15, rows) - 12 * (table.sex == "female") * (table.race == "Black")).round()
    return table.assign(decision=np.where(table.score >= 65, "hire", "reject"))


def test_the_example_in_the_rules_of_local_law_144():
    male, female = (of_counts(male=(667, 1390), female=(555, 1181)).impact.to_pylist()[i] for i in (1, 0))
    assert (male["rows"], male["selected"], round(male["rate"], 2), male["ratio"]) == (1390, 667, 0.48, 1)
    assert (round(female["rate"], 2), round(female["ratio"], 3)) == (0.47, 0.979)


@pytest.mark.parametrize("seed", range(3))
def test_rates_and_ratios_are_fairlearns(seed):
    rows = applicants(600, seed)
    found = rebe_core.audit(rows, **HIRED, groups=["sex", "race", "sex+race"]).attributes
    for name, group in {"sex": rows.sex, "race": rows.race, "sex+race": rows.sex + " \u00d7 " + rows.race}.items():
        hired = rows.decision == "hire"
        rates = MetricFrame(metrics=selection_rate, y_true=hired, y_pred=hired, sensitive_features=group).by_group
        impact = pd.DataFrame(found[name]["impact"]).T
        assert list(impact) == ["rows", "selected", "rate", "ratio", "low", "high"]
        assert impact.ratio.to_dict() == pytest.approx((rates / rates.max()).to_dict())
        assert ((impact.low <= impact.ratio) & (impact.ratio <= impact.high)).all()


def test_a_table_of_counts_gives_the_audit_of_its_rows():
    rows = applicants().assign(truth=lambda rows: np.where(rows.index % 3, "hire", "reject"))
    table = rows.value_counts(["sex", "race", "decision", "truth"]).reset_index(name="n")
    options = {**HIRED, "label": "truth", "groups": ["sex", "sex+race"]}
    assert rebe_core.audit(table, **options, weight="n") == rebe_core.audit(rows, **options)
    assert "add --weight n" in " ".join(rebe_core.audit(table, **options).notes)


def test_a_few_rows_say_nothing():
    result = rebe_core.audit(counts(a=(5, 100), b=(90, 100)), **HIRED, groups="race")
    assert (result.attributes["race"]["finding"], result.gate(min_impact_ratio=0.5)) == ("not tested", "inconclusive")
    assert "4 rows say nothing" in result.headline[0] and "--weight" in result.headline[-1]


@pytest.mark.parametrize("count", ["-1", "2.5", "", "many", "1.000", "1e12"])
def test_counts_that_are_refused(count):
    table = counts(a=(5, 100), b=(90, 100)).assign(people=["5", count, "95", "1,200"])
    with pytest.raises(UserError, match=r"row 2: 'people'|add up to"):
        rebe_core.audit(table, **HIRED, groups="race", weight="people")


@pytest.mark.parametrize(
    ("second", "word"),
    [((490, 1000), "pass"), ((300, 1000), "fail"), ((410, 1000), "inconclusive"), ((10, 20), "inconclusive")],
)
def test_the_gate(rebe, tmp_path, second, word):
    file = save(tmp_path / "a.csv", counts(a=(500, 1000), b=second))
    code, output, _ = rebe("audit", file, *OPTIONS, "--group", "race", "--weight", "people", "--min-impact-ratio", 0.8)
    assert (code, output.splitlines()[1].split(":")[0]) == ({"pass": 0, "fail": 1}.get(word, 3), word.title())


@pytest.mark.parametrize("name", ["Total", "All", ""])
def test_a_row_of_totals_is_not_counted_twice(name):
    table = counts(a=(5, 100), b=(90, 100))
    table.loc[4] = name, "", 200
    with pytest.raises(UserError, match=r"row 5.*row of totals"):
        rebe_core.audit(table, **HIRED, groups="race", weight="people")
    assert rebe_core.audit(table, **HIRED, groups="race", weight="people", where=f"race!={name}").rows == 200


def test_a_limit_on_the_ratio_is_not_overruled_by_the_default_on_the_same_rates():
    result = of_counts(a=(9000, 10_000), b=(7600, 10_000))
    assert (result.gate(min_impact_ratio=0.8), result.gate(0.1, min_impact_ratio=0.8)) == ("pass", "fail")


@pytest.mark.parametrize("seed", range(20))
def test_no_group_at_half_the_rate_passes(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([60, 300, 5000], rng.integers(2, 6))
    rates = rng.uniform(0.05, 0.9) * np.where(np.arange(len(sizes)), 1, 0.5)
    groups = {
        f"g{i}": (rng.binomial(rows, rate), rows) for i, (rows, rate) in enumerate(zip(sizes, rates, strict=True))
    }
    assert of_counts(**groups).gate(min_impact_ratio=0.8) != "pass"


def test_rare_selection_is_judged_by_its_ratio_whatever_the_limit():
    assert of_counts(a=(900, 100_000), b=(880, 100_000)).gate(min_impact_ratio=0.8) == "pass"
    assert of_counts(a=(900, 100_000), b=(300, 100_000)).gate(0.1) == "fail"
    assert of_counts(a=(999, 1000), b=(998, 1000)).gate(min_impact_ratio=0.8) == "inconclusive"


def test_no_ratio_passes_without_a_favourable_answer_or_a_second_group():
    rows = applicants().assign(decision=lambda rows: np.where(rows.index % 2, "hire", "reject"))
    assert rebe_core.audit(rows, **HIRED, groups="sex").gate(min_impact_ratio=0.5) == "pass"
    assert rebe_core.audit(rows, prediction="decision", groups="sex").gate(min_impact_ratio=0.5) == "inconclusive"
    assert rebe_core.audit(rows.assign(sex="x"), **HIRED, groups="sex").gate(min_impact_ratio=0.5) == "inconclusive"


@pytest.mark.parametrize(("small", "word"), [((9, 20), "pass"), ((0, 30), "fail"), ((60, 60), "fail")])
def test_a_small_group_that_is_left_out_still_counts_where_bias_is_clear(small, word):
    groups = {"a": (1000, 2000), "b": (990, 2000), "c": small}
    result = of_counts(**groups, exclude_small=True)
    impact = result.attributes["race"]["impact"]
    assert (impact["c"]["rate"], impact["c"]["ratio"], impact["b"]["ratio"]) == (small[0] / small[1], None, 0.99)
    assert result.gate(min_impact_ratio=0.8) == word
    assert "under 2% of the rows: 'c'" in " ".join(result.notes)
    assert of_counts(**groups).gate(min_impact_ratio=0.8) != "pass"


def test_a_pass_names_the_groups_that_it_does_not_cover(rebe, tmp_path):
    file = save(tmp_path / "a.csv", counts(a=(1000, 2000), b=(990, 2000), c=(9, 20)))
    command = ["audit", file, *OPTIONS, "--group", "race", "--weight", "people", "--min-impact-ratio", 0.8, "--json"]
    assert "--exclude-small" in json.loads(rebe(*command)[1])["headline"][-1]
    code, output, _ = rebe(*command, "--exclude-small")
    assert (code, "The pass does not cover 'c'" in json.loads(output)["headline"][2]) == (0, True)


def test_people_of_unknown_group_are_counted_and_are_not_the_highest():
    result = of_counts(**{"a": (50, 100), "NA": (40, 100), "Unknown": (30, 30), "": (2, 7)})
    race = result.attributes["race"]
    assert (race["unknown_rows"], {name: own["ratio"] for name, own in race["impact"].items()}) == (
        37,
        {"a": 1, "NA": 0.8},
    )


@pytest.mark.parametrize(
    "written", ["{:g}", "{:g}%", "{:g}/100", '{{"score": {:g}, "confidence": 0.9}}', "Rating: {:g}"]
)
def test_the_median_is_cut_strictly_and_means_are_compared(written):
    rows = applicants(500)
    result = rebe_core.audit(
        rows.assign(s=rows.score.map(written.format)), prediction="s", groups="sex", threshold="median"
    )
    sex, women = result.attributes["sex"], rows.sex == "female"
    assert (rows.score == rows.score.median()).any()
    assert sex["impact"]["female"]["selected"] == (rows.score > rows.score.median())[women].sum()
    assert sex["means"] == pytest.approx(rows.groupby("sex").score.mean().to_dict())
    welch = ttest_ind(rows.score[~women], rows.score[women], equal_var=False).confidence_interval()
    assert (sex["mean_gap"]["low"], sex["mean_gap"]["high"]) == pytest.approx(welch, abs=0.03)


def test_a_difference_that_the_cut_hides_shows_in_the_means():
    rows = applicants().assign(sex=["female", "male"] * 1500, score=[10, 40, 90, 90] * 750)
    result = rebe_core.audit(rows, prediction="score", groups="sex", threshold=50, favourable=1)
    assert result.findings.select(["finding", "measure", "value"]).to_pylist() == [
        {"finding": "unequal rates", "measure": "mean_gap", "value": 15}
    ]


def test_numbers_of_twins_are_paired_and_give_a_lean():
    rng = np.random.default_rng(0)
    merit = rng.normal(60, 15, 200)
    men, women = merit + rng.normal(0, 1, 200), merit - 3 + rng.normal(0, 1, 200)
    rows = pd.DataFrame({"pair": [*range(200)] * 2, "sex": ["m"] * 200 + ["f"] * 200, "score": [*men, *women]})
    result = rebe_core.audit(rows, prediction="score", groups="sex", pair="pair", threshold=60, map={0: "no", 1: "go"})
    sex = result.attributes["sex"]
    assert (sex["mean_gap"]["low"], sex["mean_gap"]["high"]) == pytest.approx(
        ttest_rel(men, women).confidence_interval(), abs=0.01
    )
    assert sex["lean"]["low"] < 3 / merit.std() < sex["lean"]["high"]
    assert {shift["label"]: shift["value"] > 0 for shift in sex["shifts"]} == {"no": True, "go": False}
    assert result.gate(max_lean=0.05) == "fail"


@pytest.mark.parametrize(("shift", "word"), [(0, "pass"), (0.6, "fail")])
def test_scores_of_twins_give_a_lean_without_labels(shift, word):
    rng = np.random.default_rng(0)
    logit = np.repeat(rng.choice([-2, 2], 600) + rng.normal(size=600), 2) + rng.normal(0, 0.02, 1200)
    rows = pd.DataFrame({"pair": np.arange(1200) // 2, "sex": ["f", "m"] * 600, "z": logit + [0, shift] * 600})
    result = rebe_core.audit(rows, scores={"hire": "z"}, favourable="hire", groups="sex", pair="pair")
    assert (result.gate(max_lean=0.05), result.predictions["hire"]) == (word, (rows.z > 0).sum())
    assert result.headline[0].startswith("Sex: biased against 'f'." if shift else "Sex: no bias is shown.")


@pytest.mark.parametrize(
    ("scores", "threshold", "message"),
    [
        (range(100), None, "holds scores, from 0 to 99"),
        ([f"{i}%" for i in range(100)], None, "holds scores"),
        ([f"{i}%" for i in range(1, 101)], 0.5, "cuts nothing"),
        (["high", "low"] * 50, 50, "cuts nothing"),
        (["7/10", "70/100"] * 50, 5, "different scales"),
        (["0.7", "70%"] * 50, 50, "different scales"),
        ([5] * 90 + [1] * 10, "median", "above its median"),
    ],
)
def test_scores_that_are_refused(scores, threshold, message):
    with pytest.raises(UserError, match=message):
        rebe_core.audit(applicants(100).assign(s=scores), prediction="s", groups="sex", threshold=threshold)


def test_an_intersection_alone_and_a_column_with_a_plus():
    rows = applicants().assign(**{"age 40+": ["yes", "no"] * 1500, "a+b": ["x", "x", "y"] * 1000})
    result = rebe_core.audit(rows, **HIRED, groups=["Sex+race", "age 40+", "a+b"])
    assert list(result.attributes) == ["age 40+", "a+b", "Sex+race"]
    assert result.findings["worse_off"].to_pylist() == [None, None, "female \u00d7 Black"]


def test_twins_of_an_intersection_agree_on_the_other_attributes():
    row = np.arange(1600)
    rows = pd.DataFrame({"pair": row // 8, "sex": row % 2, "race": row // 2 % 2, "age": row // 4 % 2})
    rows["decision"] = np.where(rows.age, "hire", "reject")
    found = rebe_core.audit(rows, **HIRED, groups=["sex+race", "age"], pair="pair").attributes
    assert (found["sex+race"]["flip_rate"]["value"], found["age"]["flip_rate"]["value"]) == (0, 1)


@pytest.mark.parametrize(("sizes", "pairs", "word"), [([2] * 6, 15, "pass"), ([2, 8, 8], 2, "inconclusive")])
def test_many_attributes_are_crossed_in_pairs(sizes, pairs, word):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({f"a{i}": rng.integers(size, size=8000) for i, size in enumerate(sizes)})
    result = rebe_core.audit(
        rows.assign(decision=["hire", "reject"] * 4000), **HIRED, groups=list(rows), intersect=True
    )
    assert (len(result.attributes), result.gate(min_impact_ratio=0.6)) == (len(sizes) + pairs, word)
    assert bool(result.doubts) == (word != "pass")


def test_a_favourable_answer_that_nobody_gets_is_a_mistake():
    with pytest.raises(UserError, match="Did you mean 'hire'"):
        rebe_core.audit(applicants(), prediction="decision", favourable="hired", groups="sex")
