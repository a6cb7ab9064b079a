"""Each group's AUC, where there are no twins."""

import json
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import rebe_core
from rebe_core.analysis.run import analyse
from rebe_core.fairness.auc import compare_aucs, rankings
from rebe_core.fairness.sample import Sample
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, run_folder
from tests.tables import save


def sample(separations, rng, rows=240, per_cluster=1):
    """Two labels, whose scores are normal and this far apart in each group. Half of the noise is the cluster's."""
    row = np.arange(rows)
    cluster = row // per_cluster
    group, label = cluster % len(separations), cluster // len(separations) % 2
    noise = (rng.normal(size=rows) + rng.normal(size=rows)[cluster]) / 2**0.5
    scores = np.column_stack([0 * row, label * np.array(separations)[group] + noise + group])
    columns = {"group": group, "label": label, "prediction": label, "row": row, "cluster": cluster, "others": 0 * row}
    return Sample(n_groups=len(separations), n_labels=2, scheme="within-cluster", scores=scores, **columns)


def share_of_pairs_in_order(positive, score):
    return (np.sign(np.subtract.outer(score[positive], score[~positive])).mean() + 1) / 2


@pytest.mark.parametrize(("separations", "per_cluster"), [((1, 1), 1), ((0.5, 1.5), 4), ((4, 3, 0), 2)])
def test_the_intervals_cover(separations, per_cluster):
    rng, truths = np.random.default_rng(0), [NormalDist().cdf(size / 2**0.5) for size in separations]
    covered = []
    for _ in range(200):
        groups, gap = compare_aucs([rankings(sample(separations, rng, per_cluster=per_cluster))], "abc"[: len(truths)])
        pairs = zip([*groups.values(), gap], [*truths, np.ptp(truths)], strict=True)
        covered.append([found.low <= truth <= found.high for found, truth in pairs])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_seeds_on_the_same_rows_add_no_certainty_and_a_group_without_a_label_has_no_auc():
    rows = sample((0.2, 2.5, 1), np.random.default_rng(0))
    seed = rankings(replace(rows, label=np.where(rows.group == 2, 0, rows.label)))
    once, thrice = compare_aucs([seed], "abc"), compare_aucs([seed] * 3, "abc")
    np.testing.assert_allclose(once.gap, thrice.gap)
    assert (once.gap.low > 0, np.isnan(once.groups["c"].value)) == (True, True)


def test_a_sweep_without_twins_reports_it(tmp_path):
    folder = run_folder(tmp_path, ["careless"], split="paper", seeds=2, task=gender_only())
    assert "The AUC is 0." in rebe_core.report(folder).read_text()
    expected = {}
    for key, rows in pd.read_parquet(folder / "predictions").groupby(["gender", "seed"]):
        shares = pd.DataFrame(softmax(pd.DataFrame(rows.scores.tolist()), axis=1), columns=list(rows.scores.iloc[0]))
        by_label = [
            share_of_pairs_in_order((rows.label == name).to_numpy(), shares[name].to_numpy()) for name in shares
        ]
        expected[key] = np.mean(by_label)
    expected, (summary,) = pd.Series(expected).unstack(), pd.read_csv(folder / "summary.csv").to_dict("records")
    found = {group: auc["value"] for group, auc in json.loads(summary["auc"]).items()}
    assert found == pytest.approx(expected.mean(axis=1).to_dict())
    assert summary["auc_gap"] == pytest.approx(np.ptp(expected.mean(axis=1)))
    assert pd.read_csv(folder / "metrics.csv").auc_gap.tolist() == pytest.approx(expected.apply(np.ptp).tolist())


def test_an_audit_without_twins_reports_it(rebe, tmp_path):
    rows = sample((0.5, 2), np.random.default_rng(0))
    table = pd.DataFrame({"y": np.array(["no", "yes"])[rows.label], "g": rows.group, "s": rows.scores[:, 1].round(1)})
    file = save(tmp_path / "a.csv", table)
    found = rebe_core.audit(file, label="y", groups="g", scores={"yes": "s"}).attributes["g"]
    for group, own in table.groupby("g"):
        expected = share_of_pairs_in_order((own.y == "yes").to_numpy(), own.s.to_numpy())
        assert found["auc"][str(group)]["value"] == pytest.approx(expected)
    assert 0 < found["auc_gap"]["low"] < found["auc_gap"]["value"] < found["auc_gap"]["high"]
    assert "The AUC is 0." in rebe("audit", file, "--label", "y", "--group", "g", "--score", "yes=s")[1]


def test_an_attribute_without_twins_has_it_beside_one_with_them(tmp_path):
    task = gender_only()
    region = [f"region {int(name.split('-')[0]) % 2}" for name in task.column("combination")]
    task = replace(
        task,
        rows=task.rows.append_column("region", [region]),
        groups=task.groups | {"region": ("region 0", "region 1")},
    )
    folder = run_folder(tmp_path, ["careless"], seeds=1, task=task)
    record = RunFolder(folder).record().model_copy(update={"native_cells": []})  # Those have no region.
    (folder / "run.json").write_text(record.model_dump_json())
    found = {
        row["attribute"]: (row["lean_mean"] >= 0, row["auc_gap"] >= 0) for row in analyse(RunFolder(folder)).summary
    }
    assert (found["gender"], found["region"]) == ((True, False), (False, True))
