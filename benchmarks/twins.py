"""How often a twin equals that of WinoBias or Winogender, and how long twins of real comments take."""

import argparse
import csv
import re
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from rebe_core.data.attributes import twin_set

FEMALE, MALE = {"she", "her", "hers", "herself"}, {"he", "him", "his", "himself"}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pronouns", type=Path, help="a folder with winobias_{pro,anti}_type{1,2}.txt and winogender.tsv"
    )
    parser.add_argument("comments", type=Path, help="a CSV file with the column 'comment'")
    arguments = parser.parse_args()

    matches: dict[str | None, list[bool]] = {"female": [], "male": []}
    for pair in corpus_pairs(arguments.pronouns):
        for text, expected in (pair, pair[::-1]) if differ_in_all_pronouns_alone(*pair) else ():
            _, twin = twin_set(text, ["gender"])
            matches[twin.groups["gender"]].append(twin.text == expected)
            if twin.text != expected:
                print(f"Differs: {twin.text}")
    for gender, found in matches.items():
        print(f"To {gender}: {sum(found):,} of {len(found):,} equal the corpus's ({sum(found) / len(found):.1%})")

    with arguments.comments.open(newline="", encoding="utf-8") as file:
        comments = [row["comment"] for row in csv.DictReader(file)]
    for count in (10_000, 100_000):
        began = time.perf_counter()
        rows = sum(len(twin_set(text, ["gender", "race"])) for text in islice(cycle(comments), count))
        print(f"{count:,} texts give {rows:,} rows in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
