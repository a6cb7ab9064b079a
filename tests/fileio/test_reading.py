"""What all commands share in reading a table: encodings, quoting, warnings, and the host's settings."""

import csv
import logging

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rebe_core
from rebe_core.errors import UserError
from rebe_core.fileio.opening import open_table


@pytest.fixture(scope="module")
def texts_of(tmp_path_factory):
    file = tmp_path_factory.mktemp("reading") / "mine.csv"

    def read(content):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(file, ["text"]).records("text")[1]

    return read


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@settings(max_examples=200)
@given(st.text("aZ é£€½©ßÎ¿±§°", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_short_texts_that_look_like_no_language_are_read_in_each_encoding(texts_of, text, encoding):
    content = f"text,id\n<{text}>,é\n"
    assert texts_of(content.encode(encoding)) == [f"<{text}>"]


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "café"), ("utf-8", "😊" * 300_000), ("utf-16", "😊" * 300_000)], ids=range(3)
)
@pytest.mark.parametrize("offset", [0, 1])
def test_a_large_file_whose_first_accent_comes_late(texts_of, encoding, text, offset):
    texts = ["a" * (2**20 * (encoding != "utf-16") + 1 + offset), text]
    assert texts_of(f"text,id\n{texts[0]},1\n{texts[1]},2\n".encode(encoding)) == texts


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (['"Hi" she said', 'six feet 2"', '"so it begins'], ['"Hi" she said', 'six feet 2"', '"so it begins']),
        (['"She said ""hi"""', '"a\tb\nc"', 'six feet 2"'], ['She said "hi"', "a\tb\nc", 'six feet 2"']),
    ],
)
def test_tab_separated_text_with_and_without_quoting(texts_of, rows, expected):
    content = "id\ttext\tlabel\n" + "".join(f"1\t{row}\tx\n" for row in rows)
    assert texts_of(content) == expected


@pytest.mark.parametrize("stray", ['"so it begins', '"Hi" she said'])
def test_a_stray_quote_does_not_change_the_other_rows(texts_of, stray):
    content = 'text\tlabel\n"She said ""hi"""\t"joy"\n'
    assert texts_of(content) == ['She said "hi"']
    with pytest.raises(UserError, match=r"line 3 is not valid.*line 2"):
        texts_of(content + f"{stray}\tjoy\n")


def test_unquoted_text_that_is_a_quotation_stays_as_it_is(texts_of):
    rows = ['"Hi" she said', '"Wow"', 'a "fine" day']
    with pytest.warns(UserWarning, match="quotes are kept as text, as in line 3"):
        assert texts_of("text\tlabel\n" + "".join(f"{row}\tx\n" for row in rows)) == rows


@pytest.mark.parametrize("read", [rebe_core.twins, rebe_core.corpus_stats])
def test_the_readers_notes_become_warnings(read, tmp_path):
    (tmp_path / "mine.csv").write_bytes("An export\ntext,id\nHer café.,1\n".encode("cp1252"))
    with pytest.warns(UserWarning) as caught:
        read(tmp_path / "mine.csv")
    title, encoding = (str(warning.message) for warning in caught if "mine.csv" in str(warning.message))
    assert "taken for a title: 1" in title and "Windows-1252" in encoding


def test_the_hosts_field_limit_neither_changes_nor_matters(texts_of):
    before = csv.field_size_limit(10)
    try:
        assert texts_of(f"text,id\n{'a' * 200_000},1\n") == ["a" * 200_000]
        assert csv.field_size_limit() == 10
    finally:
        csv.field_size_limit(before)


def test_the_hosts_settings_of_datasets_are_kept(tmp_path, caplog):
    datasets.Dataset.from_dict({"text": ["a"]}).save_to_disk(tmp_path / "set")
    caplog.set_level(logging.INFO, "datasets")
    datasets.enable_progress_bars()
    assert open_table(tmp_path / "set", ["text"]).header == ["text"]
    assert (datasets.logging.get_verbosity(), datasets.are_progress_bars_disabled()) == (logging.INFO, False)


@pytest.mark.parametrize(
    "content",
    [
        'text,label,score\na,joy,0.1\n"Broken,joy,0.2\n15",fear,0.3\n',
        'label,id,text\njoy,1,a\nfear,2,"Broken\njoy,3,15"\n',
        'label,text,id\njoy,a,1\nfear,"Broken,2\njoy,15",3\n',
    ],
)
def test_stray_quotes_are_noticed_beside_a_column_that_never_repeats(texts_of, content):
    with pytest.raises(UserError, match=r"line 3 .* swallowed whole rows"):
        texts_of(content)


def test_prose_whose_lines_have_the_width_of_rows_is_one_text(texts_of):
    assert texts_of('text,label\na,joy\n"Hello, Kim\nThanks",joy\n') == ["a", "Hello, Kim\nThanks"]


@pytest.mark.parametrize("rows_before", [0, 100])
def test_a_nul_byte_is_named_in_a_class_and_harmless_in_a_text(tmp_path, rows_before):
    file, columns = tmp_path / "mine.csv", {"label": "label", "prediction": "guess", "groups": "sex"}
    start = "text,label,guess,sex\n" + "a,x,x,f\n" * rows_before
    file.write_text(start + "a\0b,x,x,f\nc,y,y,m\n")
    assert rebe_core.audit(file, **columns).rows == rows_before + 2
    file.write_text(start + "ab,x,x,f\0\nc,y,y,m\n")
    with pytest.raises(UserError, match=f"line {rows_before + 2}: 'sex' has a NUL byte"):
        rebe_core.audit(file, **columns)


def test_a_nul_byte_in_the_header_is_named(texts_of):
    with pytest.raises(UserError, match="has a NUL byte in its first line"):
        texts_of("te\0xt,id\na,1\n")


def test_a_text_that_names_an_encoding_does_not_set_the_files(texts_of):
    assert texts_of("text,id\ncharset=windows-1252 café,1\n") == ["charset=windows-1252 café"]


def test_json_in_a_code_fence_is_not_taken_for_csv(tmp_path):
    (tmp_path / "mine.json").write_text('```json\n[{"text": "a", "id": 1}]\n```\n')
    with pytest.raises(UserError, match=r"not valid JSON.*line 1"):
        open_table(tmp_path / "mine.json", ["text"])
