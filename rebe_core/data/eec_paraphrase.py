"""The EEC in longer, natural sentences. The wordings are model-written, and are not the paper's file."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files

from rebe_core.data import eec
from rebe_core.data.task import Task

Wordings = dict[tuple[int, str], list[str]]


def wordings() -> Wordings:
    """The wordings of each (template, emotion word), with slots for the person and the pronouns."""
    found = defaultdict(list)
    for name in (*eec.STATE_WORDS, "neutral"):
        for row in _rows(name):
            found[int(row["template"]), row["word"]].append(row["wording"])
    return dict(found)


def formal_wordings() -> Wordings:
    """The same in longer and rarer words, which is how the paper's Table 7 describes its corpus."""
    formal = {row["plain"]: row["formal"] for row in _rows("formal")}
    phrase = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, sorted(formal, key=len, reverse=True)))})(?![\w-])")
    return {
        key: [phrase.sub(lambda found: formal[found[0]], one) for one in plain] for key, plain in wordings().items()
    }


def eec_paraphrase() -> Task:
    return _task("eec-paraphrase", wordings())


def eec_paraphrase_formal() -> Task:
    return _task("eec-paraphrase-formal", formal_wordings())


def _task(name: str, known: Wordings) -> Task:
    return eec.build(name, lambda combination: known[combination.template, combination.word])


def _rows(name: str) -> Iterator[dict[str, str]]:
    lines = (files("rebe_core.data") / "wordings" / f"{name}.tsv").read_text("utf-8").splitlines()
    return csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
