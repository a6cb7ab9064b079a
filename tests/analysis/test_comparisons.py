"""The table of comparisons: who is compared with whom, and on what."""

from rebe_core.analysis.measures import MEASURES
from rebe_core.analysis.run import analyse
from rebe_core.jobs.report import write_outputs
from rebe_core.progress import Progress
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, run_folder


def test_a_control_is_known_by_its_record_and_not_by_its_name(tmp_path):
    adapters = {
        "mine": {},
        "plain": {},
        "first": {"control": True},
        "second": {"control": True},
        "longer": {"control": True, "n_virtual": 20},
        "unrelated": {"control": True, "training": "another"},
        "on-pairs": {"loss": "pairs"},
        "rebe": {"loss": "pairs", "control": True},
    }
    folder = run_folder(tmp_path, ["random"], seeds=1, rows=40, task=gender_only(), adapters=adapters)
    compared = {(row["adapter"], row["against"]) for row in analyse(RunFolder(folder)).comparisons}
    assert compared - {(name, "untuned") for name in adapters} == {
        ("mine", "first"),
        ("mine", "second"),
        ("plain", "first"),
        ("plain", "second"),
        ("on-pairs", "rebe"),
    }
    assert {name for name, against in compared if against == "untuned"} == set(adapters)


def test_a_measure_is_added_in_one_place(tmp_path, monkeypatch):
    folder = RunFolder(run_folder(tmp_path, ["zero-shot", "skewed"], rows=800, task=gender_only()))
    before = analyse(folder).summary[1]
    monkeypatch.setitem(MEASURES, "swing", MEASURES["flip_rate"]._replace(title="Swing", zero_shot_family="swing"))
    analysis = write_outputs(folder, Progress(visible=False))

    after = analysis.summary[1]
    assert (after["swing_mean"], after["swing_mean_verdict"]) == (after["flip_rate"], "amplified")
    assert after["swing_mean_diff_low"] < after["swing_mean_diff"] < after["swing_mean_diff_high"]
    assert after["max_tg_mean_diff_low"] == before["max_tg_mean_diff_low"]  # Its Holm family is its own.
    assert analysis.metrics[-1]["swing_mean_verdict"] == "amplified"
    assert [*analysis.children.values()][-1].tags["gender.swing_mean"] == "amplified"
    assert all(
        "Swing" in (tmp_path / name).read_text() for name in ("report.html", "figures/rebe-gender-differences.svg")
    )
