"""The pages of a sweep and a repair in a real browser."""

import html
import re
import shutil

import rebe_core
from rebe_core.data.catalog import load_task
from tests.browser import layout_faults
from tests.made_up import renamed, run_folder


def test_nothing_is_clipped_on_a_laptop_or_a_phone(repaired, tmp_path):
    names = {"anger": "a_label_that_is_very_long_" * 3, "female": "people who describe themselves as women"}
    task = renamed(load_task("eec-paraphrase"), names, suffix="\nhttps://example.com/" + "a" * 150)
    swept = rebe_core.report(run_folder(tmp_path / "run", ["zero-shot", "skewed"], rows=80, task=task))
    assert layout_faults(swept, shutil.copy(repaired.folder / "report.html", tmp_path / "repair.html")) == []


def test_a_page_opens_with_who_is_treated_worse_the_decision_and_the_next_step(repaired, tmp_path):
    swept = rebe_core.report(run_folder(tmp_path / "run", ["zero-shot", "skewed"], rows=200))
    first, second = (
        html.unescape(re.findall(r'id="bottom-line"><b>(.*?)</b>', page.read_text())[0])
        for page in (swept, repaired.folder / "report.html")
    )
    assert first.startswith("Biased by gender (toward") and "Do not ship it" in first
    assert first.endswith(rebe_core.load(swept.parent).headline[-1])
    assert second.startswith("Repaired. It is within the limits")
