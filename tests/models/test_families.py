"""Every row of the table of families in docs/models.md, on a tiny random model."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from rebe_core.models.local.checkpoint import inspect_checkpoint
from rebe_core.models.local.loading import LanguageModel, load_model
from rebe_core.models.local.modules import shape_of
from rebe_core.models.local.runner import ModelRunner, score_plain
from rebe_core.models.local.shape import RESUMABLE_FAMILIES, SPLIT_FAMILIES, expected_route
from tests import tiny
from tests.models.test_routes import few_shot_requests


class Row(NamedTuple):
    family: str
    routes: list[str]  # One, or those within and past a window.
    gang: bool


def table():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    for line in page.partition("| Route | Gang |\n")[2].partition("\n\n")[0].splitlines()[1:]:
        families, routes, gang = line.strip("| ").split(" | ")
        for family in re.findall(r"`(\w+)`", families):
            yield Row(family, re.findall(r"`(\w+)`", routes), {"yes": True, "no": False}[gang])


ROWS = list(table())
CASES = [pytest.param(row, route, id=f"{row.family}-{route}") for row in ROWS for route in row.routes]


@pytest.mark.parametrize(("row", "route"), CASES)
def test_a_family_takes_its_route_and_equals_the_oracle(tmp_path, row, route):
    window = "window_size" if row.family == "gpt_neo" else "sliding_window"
    changes = {window: 512 if route == "packed" else 16} if len(row.routes) > 1 else {}
    folder, requests = tiny.save_model(row.family, tmp_path, **changes), few_shot_requests(queries=3)
    shape, runner = inspect_checkpoint(folder).shape, ModelRunner(load_model(folder), longest=105, batch_tokens=128)
    assert (runner.route, expected_route(shape, 105, 128)) == (route, route), runner.rejected
    assert shape.splits_into(2) == row.gang
    whole = tiny.build_model(row.family, **changes)  # It has been neither saved nor loaded, and keeps its encoders.
    assert whole.config.model_type == row.family
    expected = score_plain(LanguageModel(whole, whole), requests)
    np.testing.assert_allclose(runner.score(requests).ravel(), expected, atol=1e-4, rtol=0)


def test_the_table_has_every_family_that_the_code_names():
    listed = {tiny.config_of(row.family).get_text_config().model_type for row in ROWS}
    assert listed >= {*SPLIT_FAMILIES, *RESUMABLE_FAMILIES}


def test_the_route_past_a_change_of_rotary_frequencies_is_expected():
    shape = shape_of(tiny.build_model("llama", rope_parameters=tiny.longrope(64)))
    assert [expected_route(shape, longest, 256) for longest in (64, 65)] == ["packed", "plain"]


def test_experts_are_counted_and_split_only_into_aligned_slices():
    shape = shape_of(tiny.build_model("qwen3_moe", moe_intermediate_size=24))
    expert, attention = 3 * 32 * 24, 32 * (32 + 16 + 16 + 32)
    assert (shape.split_parameters, shape.idle_parameters) == (2 * (4 * expert + attention), 2 * 2 * expert)
    assert not shape.splits_into(2)
