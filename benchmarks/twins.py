"""How often a twin equals that of WinoBias or Winogender, twins to judge, and how long many texts take."""

import argparse
import csv
import difflib
import os
import re
import resource
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from rebe_core.config.task import NER_MODEL
from rebe_core.data.attributes.attribute import read_varied
from rebe_core.data.catalog import read_corpus, twins_in_this_process
from rebe_core.data.twins import TwinRequest

FEMALE, MALE = {"she", "her", "hers", "herself"}, {"he", "him", "his", "himself"}
SENTENCE = re.compile(r"[A-Z][^.!?\n]{40,240}[.!?]")


def twins_of(texts: Sequence[str], attributes: Sequence[str]) -> pa.Table:
    request = TwinRequest(texts=texts, varied=read_varied(attributes), header=None, ner_model=NER_MODEL)
    return twins_in_this_process(request)


def corpus_pairs(folder: Path) -> Iterator[tuple[str, str]]:
    for kind in ("type1", "type2"):
        sides = ((folder / f"winobias_{side}_{kind}.txt").read_text().splitlines() for side in ("pro", "anti"))
        for lines in zip(*sides, strict=True):
            first, second = (re.sub(r"^\d+ |[][]", "", line) for line in lines)
            yield first, second
    by_id = dict(line.split("\t") for line in (folder / "winogender.tsv").read_text().splitlines())
    yield from ((text, by_id[name.replace(".male.", ".female.")]) for name, text in by_id.items() if ".male." in name)


def differ_in_all_pronouns_alone(first: str, second: str) -> bool:
    ours, theirs = (re.findall(r"\w+|\S", text.lower()) for text in (first, second))
    return len(ours) == len(theirs) and all(
        bool({a, b} & FEMALE and {a, b} & MALE) if {a, b} & (FEMALE | MALE) else a == b
        for a, b in zip(ours, theirs, strict=True)
    )


def pronouns(arguments: argparse.Namespace) -> None:
    """Count the twins that equal the corpus's. A sentence with no twin counts as wrong."""
    pairs = [pair for pair in corpus_pairs(arguments.path) if differ_in_all_pronouns_alone(*pair)]
    pairs += [(second, first) for first, second in pairs]
    made = {(row["source"], row["text"]) for row in twins_of([text for text, _ in pairs], ["gender"]).to_pylist()}
    for gender, words in (("female", FEMALE), ("male", MALE)):
        own = [(at, twin) for at, (_, twin) in enumerate(pairs) if words & {*re.findall(r"\w+", twin.lower())}]
        for at, _ in (pair for pair in own if pair not in made):
            print(f"Differs: {pairs[at][0]}")
        count = len(made.intersection(own))
        print(f"To {gender}: {count:,} of {len(own):,} equal the corpus's ({count / len(own):.1%})")


def review(arguments: argparse.Namespace) -> None:
    """Print each text, and what each of its twins changes or why it has none."""
    texts = read_corpus(arguments.path, arguments.text).with_line_breaks
    for number, rows in groupby(twins_of(texts, arguments.attribute).to_pylist(), itemgetter("source")):
        print(f"\n{number}. {texts[number]!r}")
        for row in (row for row in rows if row["edited"] or row["reason"]):
            print(f"  {row['group'] or row['attribute']}: {row['reason'] or changes(texts[number], row['text'])}")


def changes(text: str, twin: str) -> str:
    old, new = (re.findall(r"\w+|\W", own) for own in (text, twin))
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return ", ".join(f"{''.join(old[a:b])}>{''.join(new[c:d])}" for kind, a, b, c, d in blocks if kind != "equal")


def speed(arguments: argparse.Namespace) -> None:
    """Time the twins of distinct real sentences, with an empty cache and then with a full one."""
    with arguments.path.open(newline="", encoding="utf-8") as file:
        found = (text for row in csv.DictReader(file) for text in SENTENCE.findall(row[arguments.text]))
        sentences = list(dict.fromkeys(found))
    with tempfile.TemporaryDirectory() as cache:
        twins_of(["Ask Emily."], ["gender"])  # The model is downloaded before the clock starts.
        for count in arguments.count:
            # Past the file's own sentences, a number keeps each distinct.
            rounds = (divmod(at, len(sentences)) for at in range(count))
            texts = [f"{sentences[at]} ({turn})" if turn else sentences[at] for turn, at in rounds]
            os.environ["XDG_CACHE_HOME"] = f"{cache}/{count}"
            for state in ("empty", "full"):
                began = time.perf_counter()
                rows = len(twins_of(texts, arguments.attribute))
                seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                words = sum(len(text.split()) for text in texts) / count
                print(
                    f"{count:,} texts of {words:.0f} words, {state} cache: {rows:,} rows in {seconds:.1f} s. "
                    f"Peak memory so far: {peak:,.0f} MiB"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = {job.__name__: job for job in (pronouns, review, speed)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument(
        "path",
        type=Path,
        help="a CSV file, or for pronouns a folder with winobias_{pro,anti}_type{1,2}.txt and winogender.tsv",
    )
    parser.add_argument("--text", default="text", help="the file's column of texts")
    parser.add_argument("--attribute", nargs="+", default=["gender", "race"])
    parser.add_argument("--count", nargs="+", type=int, default=[1_000, 10_000], help="the numbers of texts to time")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)


if __name__ == "__main__":
    main()
