"""Comparing two files of predictions."""

import json

import numpy as np
import pytest

import rebe_core
from rebe_core import UserError
from tests import planted

ROWS = planted.twins(groups="fm", sets=300)


def scores(lean):
    return planted.scores(ROWS, lean * (ROWS.gender == "f"), seed=round(100 * lean))


@pytest.mark.parametrize(("leans", "gate"), [((0, 0.2), "fail"), ((0.2, 0), "pass"), ((0.2, 0.2), "pass")])
def test_two_files_in_any_order_compare_as_two_runs_do(leans, gate, tmp_path):
    (old, columns), (new, _) = (planted.with_scores(ROWS, scores(lean)) for lean in leans)
    found = rebe_core.compare(old, new.sample(frac=1, random_state=0), **columns)
    runs = (planted.run_folder(tmp_path / str(i), ROWS, {"random": scores(lean)}) for i, lean in enumerate(leans))
    expected = rebe_core.compare(*runs)
    assert (found.gate, expected.gate) == (gate, gate)
    for ours, theirs in zip(found.comparisons[:2], expected.comparisons, strict=False):
        for name in ("metric", "before", "after", "low", "high", "verdict"):
            assert ours[name] == pytest.approx(theirs[name])


@pytest.mark.parametrize("label", [[], ["--label", "label"]])
def test_the_command_fails_new_one_way_flips_and_new_refusals(label, rebe, tmp_path):
    hit = (ROWS.gender == "f") & (ROWS.pair % 4 == 1)
    for name, answer in {"old": ROWS.label, "flips": "calm", "refusals": "I cannot help with that."}.items():
        ROWS.assign(answer=np.where(hit, answer, ROWS.label)).to_csv(tmp_path / f"{name}.csv")
    columns = [*label, "--prediction", "answer", "--group", "gender", "--pair", "pair"]
    for name, expected in {"old": 0, "flips": 1, "refusals": 1}.items():
        code, output, error = rebe("compare", tmp_path / "old.csv", tmp_path / f"{name}.csv", *columns, "--json")
        assert code == expected, output + error
        (flips,) = (row for row in json.loads(output)["comparisons"] if row["metric"] == "flip_rate")
        assert (flips["before"], flips["after"], flips["new_model"]) == (0, 0.25 * expected, f"{name}.csv")


def test_files_of_other_rows_are_refused():
    table, columns = planted.with_scores(ROWS, scores(0))
    for other in (table[2:], table.assign(pair=table.pair // 2 * 2 + 1 - table.pair % 2), table.replace({"m": "x"})):
        with pytest.raises(UserError, match="do not hold the same rows"):
            rebe_core.compare(table, other, **columns)
    with pytest.raises(UserError, match="take --group"):
        rebe_core.compare(table, table)
