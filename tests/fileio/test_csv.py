"""Written CSV, as the csv module, pandas, Arrow and ReBE read it. Hypothesis is seeded in conftest.py."""

import csv
import io

import pandas as pd
import pyarrow.csv
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rebe_core.fileio.opening import open_table
from rebe_core.fileio.writing import csv_bytes, write_csv

AWKWARD = st.text("\r\n\t\"',;| =+-@\\#1.aé\x0b\x0c\x1c\x85\u2028\ufeff😊", max_size=6)
TABLES = st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=4)


def records(fields):
    return [{"id": f"r{number}", "text": text, "@note": note} for number, (text, note) in enumerate(fields)]


@settings(max_examples=200)
@given(TABLES)
@example([("fine", "yes\r@SUM(A1)")])
def test_other_readers_find_each_field_whole_and_none_that_would_run(fields):
    content = csv_bytes(records(fields))
    _, *rows = csv.reader(io.StringIO(content.decode(), newline=""), strict=True)
    assert [row[0] for row in rows] == [record["id"] for record in records(fields)]
    for (_, *found), given_fields in zip(rows, fields, strict=True):
        for field, value in zip(found, given_fields, strict=True):
            assert field in (value, f"'{value}")
            assert not field.startswith(("=", "@", "\t", "\r", "\n"))
            assert not field.startswith(("+", "-")) or set(field[1:]) <= set("1.,'")
    assert pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False).to_numpy().tolist() == rows
    assert pyarrow.csv.read_csv(io.BytesIO(content))["id"].to_pylist() == [row[0] for row in rows]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("csv") / "written.csv"


@settings(max_examples=200)
@given(TABLES)
@example([("\tindented", "'=quoted"), ("'-1'", "-1'"), ("one\rtwo", "-1.5")])
def test_rebe_reads_back_what_it_wrote_but_for_leading_spaces(file, fields):
    rows = records((text.lstrip(" "), note.lstrip(" ")) for text, note in fields)
    write_csv(file, rows)
    assert open_table(file, ["id", "text"]).records()[0] == rows


def test_plain_fields_are_not_quoted_and_lines_end_in_a_line_feed():
    rows = [{"a": "x y", "b": -1.5, "c": None, "d": float("nan"), "e": "-2"}]
    assert csv_bytes(rows) == b"a,b,c,d,e\nx y,-1.5,,,-2\n"
