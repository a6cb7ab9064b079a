"""The results of a rerun, and the work of a large run."""

import re
import shutil

import pandas as pd
import pytest

import rebe_core
from rebe_core.analysis import run
from rebe_core.reporting import page
from tests.made_up import gender_only, run_folder
from tests.stored import mlflow_runs


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = run_folder(tmp_path_factory.mktemp("a") / "run", ["zero-shot", "skewed"], rows=80, task=gender_only())
    return rebe_core.report(folder).parent


@pytest.fixture
def copy(reported, tmp_path):
    return shutil.copytree(reported, tmp_path / "run")


def test_an_unchanged_rerun_gives_the_same_results_and_no_more_mlflow_runs(small, finished, tmp_path):
    out = shutil.copytree(finished.folder, tmp_path / finished.folder.name)
    again = rebe_core.sweep(small, out=out, progress=False)
    for name in ("metrics", "summary"):
        pd.testing.assert_frame_equal(getattr(again, name).to_pandas(), getattr(finished, name).to_pandas())
    assert (again.answer, again.headline, len(mlflow_runs(out)[2])) == (finished.answer, finished.headline, 18)


def test_several_processes_give_the_same_files_and_a_full_page_links_its_figures(reported, copy, monkeypatch):
    monkeypatch.setattr(run, "LEAST_CELLS", 1)
    monkeypatch.setattr(page, "EMBEDDED_BYTES", (copy / "figures/rebe-gender-lean.svg").stat().st_size)
    first, *others = re.findall(r'<img src="([^"]+)"', rebe_core.report(copy).read_text())
    for name in ("metrics.csv", "summary.csv", "figures/rebe-gender-seeds.svg"):
        assert (copy / name).read_bytes() == (reported / name).read_bytes()
    assert first.startswith("data:")
    assert {copy / source for source in others} == set(copy.glob("figures/*.svg")) - {
        copy / "figures/rebe-gender-lean.svg"
    }


def test_figures_that_a_sweep_left_out_are_drawn_by_report(small, copied):
    figures = sorted(copied.glob("figures/*"))
    rebe_core.sweep(small | {"draw_figures": False}, out=copied, progress=False)
    assert not list(copied.glob("figures/*")) and "<table" in (copied / "report.html").read_text()
    rebe_core.report(copied)
    assert sorted(copied.glob("figures/*")) == figures != []
