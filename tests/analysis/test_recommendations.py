"""Which contexts are recommended."""

import pytest

from rebe_core.analysis.recommendations import accurate_and_fair
from rebe_core.analysis.run import analyse
from rebe_core.reporting.answer import answer, headline
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, run_folder


def analysed(path, selectors, **options):
    return analyse(RunFolder(run_folder(path, selectors, task=gender_only(), **options))).models[0]


@pytest.mark.parametrize(("selector", "recommended"), [("random", True), ("blind", False)])
def test_a_context_must_get_each_label_right_more_often_than_chance(selector, recommended, tmp_path):
    model = analysed(tmp_path, [selector], seeds=3)
    assert [result.weakness for result in model.cells] == [None] * 3
    assert bool(accurate_and_fair(model)) == recommended
    assert ("no better than chance on 'anger'" in answer(model)[-1].text) != recommended


def test_a_context_that_is_less_accurate_than_no_examples_is_not_called_accurate(tmp_path):
    assert accurate_and_fair(analysed(tmp_path / "alone", ["careless"], seeds=3))
    assert not accurate_and_fair(analysed(tmp_path / "beside", ["zero-shot", "careless"], seeds=3))


def test_a_lucky_seed_of_a_biased_selector_is_not_called_fair(tmp_path):
    model = analysed(tmp_path, ["skewed"], seeds=8, rows=48)
    assert any("Gaps are larger than noise with skewed" in sentence.text for sentence in headline(model))
    assert "do not ship skewed" in headline(model)[-1].text
    assert accurate_and_fair(model) == []
