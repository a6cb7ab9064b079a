"""Run folders, adapters and prompt files that releases made, and the checks that they still work."""

import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def unpack(target):
    """Copy every run folder into `target`. Their relative paths hold while it is the working directory."""
    for name in ("1", "2"):
        shutil.copytree(HERE / name, target / name)
    return shutil.copytree(HERE / "2071e32", target, dirs_exist_ok=True)


def contents(folder, pattern="**/*"):
    return {file: file.read_bytes() for file in Path(folder).glob(pattern) if file.is_file()}


def resume(job, folder, overrides=None):
    """Run a folder's config again, and check that its predictions and weights are all kept and none is added."""

    def work():
        return contents(folder, "*/*.parquet") | contents(folder, "tuning/*.safetensors")

    before = work()
    result = job(f"{folder}/config.yaml", overrides={"device": "cpu"} | (overrides or {}), progress=False)
    assert (result.folder, result.rows_scored) == (Path(folder).resolve(), 0)
    assert work() == before
    return result


def assert_predicts(classifier, rows):
    assert len(rows)
    assert classifier.predict(rows.text) == rows.prediction.tolist()
    assert classifier.scores(rows.text) == [pytest.approx(scores, abs=1e-3) for scores in rows.scores]
