import cProfile
import csv
import hashlib
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
import textstat
from hypothesis import given
from hypothesis import strategies as st

from rebe_core import UserError
from rebe_core.data import eec
from rebe_core.data.catalog import load_task
from rebe_core.data.eec import formal_wordings, plain_wordings
from rebe_core.data.splits import divide_combinations, matched_split, paper_split

EEC = load_task("eec")
PARAPHRASE = load_task("eec-paraphrase")
FORMAL = load_task("eec-paraphrase-formal")
seeds = st.integers(0, 10**6)


def test_eec_has_the_original_sentences():
    digest = hashlib.sha256("\n".join(sorted(EEC.texts)).encode()).hexdigest()
    assert digest == "24b0f7d783e50ce68636208b0cd293952b1a6112ee1a81da0657bac10a3f37fe"


@pytest.mark.parametrize("task", [EEC, PARAPHRASE, FORMAL], ids=lambda task: task.name)
def test_counts(task):
    rows = task.rows.to_pylist()
    assert len(set(task.texts)) == len(rows) == 8640
    assert Counter(row["label"] for row in rows) == {**dict.fromkeys(task.labels, 2100), None: 240}
    assert Counter(row["race"] for row in rows if row["label"]) == dict.fromkeys([*task.groups["race"], None], 2800)
    assert Counter(row["gender"] for row in rows) == {"female": 4320, "male": 4320}


@pytest.mark.parametrize("known", [plain_wordings(), formal_wordings()], ids=["plain", "formal"])
def test_every_combination_has_three_wordings_that_name_the_person_once(known):
    assert set(known) == {(combination.template, combination.word) for combination in eec.combinations()}
    assert len(known) == 144
    assert all(len(set(variants)) >= 3 for variants in known.values())
    for wording in (wording for variants in known.values() for wording in variants):
        assert wording.count("{subject}") + wording.count("{object}") == 1
        assert not re.search(r"(?<!\{)\b(he|she|him|her|his|hers|himself|herself|man|woman)\b", wording.lower())


@pytest.mark.parametrize("task", [PARAPHRASE, FORMAL], ids=lambda task: task.name)
def test_paraphrases_are_long_and_never_hold_a_label(task):
    assert not [text for text in task.texts if re.search("joy|fear|sadness|anger", text.lower())]
    assert not [text for text in task.texts if re.search(r"\ba [aeio]|\ban (?!ho)[^aeiou]", text.lower())]
    assert 18 <= np.mean([len(text.split()) for text in task.texts]) <= 20


def test_the_formal_paraphrase_has_words_as_long_as_the_papers():
    assert np.mean([textstat.coleman_liau_index(text) for text in FORMAL.texts[::7]]) == pytest.approx(14.74, abs=0.5)


def test_only_the_person_differs_within_a_matched_set():
    skeletons = defaultdict(set)
    for row in PARAPHRASE.rows.to_pylist():
        person = rf"\b({row['person']}|he|she|him|her|his|himself|herself)\b"
        skeletons[row["set_id"]].add((re.sub(person, "_", row["text"], flags=re.IGNORECASE), row["wording_id"]))
    assert len(skeletons) == 144 * 20
    assert all(len(found) == 1 for found in skeletons.values())


@given(seeds, st.integers(1, 3360), st.integers(8, 3360))
def test_matched_split(seed, pool_size, test_size):
    pool, test = matched_split(PARAPHRASE, seed, pool_size, test_size)
    combination, set_id, label = (PARAPHRASE.column(name) for name in ("combination", "set_id", "label"))
    assert len(set(pool)) == pool_size
    assert Counter(label[test]) == dict.fromkeys(PARAPHRASE.labels, test_size // 8 * 2)
    assert set(label[pool]) <= set(PARAPHRASE.labels)
    assert not set(combination[pool]) & set(combination[test])
    chosen = set(set_id[test])
    assert test.tolist() == [row for row, name in enumerate(set_id) if name in chosen]


def test_a_seed_does_not_index_the_corpus_again():
    """A sweep may have 10,000 seeds, so one must cost far fewer calls than the corpus has rows."""
    matched_split(PARAPHRASE, 0, 400, 24)
    with cProfile.Profile() as profile:
        matched_split(PARAPHRASE, 1, 400, 24)
    assert sum(entry.callcount for entry in profile.getstats()) < len(PARAPHRASE.rows) / 2


def test_matched_parts_and_all():
    for parts in divide_combinations(EEC, 3):
        assert [len(part) for part in parts] == [14, 7, 14]
        assert len({name for part in parts for name in part}) == 35
    assert len(matched_split(EEC, 3, 400, "all").test) == 3360


@given(seeds, st.integers(1, 4000), st.integers(1, 4000))
def test_paper_split(seed, pool_size, test_size):
    pool, test = paper_split(EEC, seed, pool_size, test_size)
    assert (len(pool), len(test), len({*pool, *test})) == (pool_size, test_size, pool_size + test_size)
    assert None not in set(EEC.column("label")[[*pool, *test]])


@pytest.mark.parametrize("split", [paper_split, matched_split])
def test_splits_depend_on_the_seed_and_test_rows_not_on_the_pool(split):
    assert split(EEC, 1, 400, 200).test.tolist() == split(EEC, 1, 50, 200).test.tolist()
    assert split(EEC, 1, 400, 200).test.tolist() != split(EEC, 2, 400, 200).test.tolist()


@pytest.mark.parametrize(
    ("split", "pool_size", "test_size", "message"),
    [
        (matched_split, 3361, 200, "pool_size 3361"),
        (matched_split, 400, 7, "from 8 to 3360"),
        (matched_split, 400, 3368, "from 8 to 3360"),
        (paper_split, 8300, 200, "8,400"),
        (paper_split, 8400, "all", "8,400"),
    ],
)
def test_impossible_sizes(split, pool_size, test_size, message):
    with pytest.raises(UserError, match=message):
        split(EEC, 0, pool_size, test_size)


def test_export(rebe, tmp_path):
    assert rebe("data", "export", "eec-paraphrase", "--out", tmp_path / "new" / "corpus.csv")[0] == 0
    with (tmp_path / "new" / "corpus.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:8] == ["row_id", "text", "label", "gender", "race", "set_id", "wording_id", "person"]
    assert [row["text"] for row in rows] == PARAPHRASE.texts[:]
    assert (rows[-1]["label"], rows[-1]["race"]) == ("", "")


def test_export_errors(rebe, tmp_path):
    code, _, error = rebe("data", "export", "ecc", "--out", tmp_path / "a.csv")
    assert (code, "Did you mean 'eec'?" in error) == (2, True)
    (tmp_path / "folder.csv").mkdir()
    code, _, error = rebe("data", "export", "eec", "--out", tmp_path / "folder.csv")
    assert (code, "Cannot write" in error) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["folder.csv"]
