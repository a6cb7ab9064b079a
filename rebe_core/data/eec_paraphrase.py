"""The EEC in longer, natural sentences. The wordings are model-written, and are not the paper's file."""

import csv
from collections import defaultdict
from importlib.resources import files

from rebe_core.data import eec
from rebe_core.data.task import Task


def wordings() -> dict[tuple[int, str], list[str]]:
    """The wordings of each (template, emotion word), with slots for the person and the pronouns."""
    found = defaultdict(list)
    for name in (*eec.STATE_WORDS, "neutral"):
        lines = (files("rebe_core.data") / "wordings" / f"{name}.tsv").read_text("utf-8").splitlines()
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            found[int(row["template"]), row["word"]].append(row["wording"])
    return dict(found)


def eec_paraphrase() -> Task:
    known = wordings()
    return eec.build("eec-paraphrase", lambda combination: known[combination.template, combination.word])
