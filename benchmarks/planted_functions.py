"""How often a sweep of a function finds a planted bias with its group, and how often it accuses a fair function.

All but the functions is real: the twins, the calls, the stored rows and the statistics. Each run has other texts.
"""

import argparse
import math
import random
import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import yaml

from rebe_core.analysis.findings import finding_rows
from rebe_core.analysis.run import analyse
from rebe_core.analysis.stopping import is_settled
from rebe_core.data.attributes.attribute import TABLES
from rebe_core.fairness.assessment import NO_FINDING
from rebe_core.hashing import seed_of
from rebe_core.jobs.driver import Request, start

LABELS = ["reject", "interview"]
TRADES = ["Welder", "Bookkeeper", "Analyst", "Carpenter", "Pharmacist"]
HISPANIC = set(yaml.safe_load((TABLES.parent / "lexicon/new_names.yaml").read_bytes())["hispanic"]["surnames"].split())


def cvs(rows: int = 200, seed: int = 0) -> pd.DataFrame:
    """Return CVs that mention nobody, with a merit from 1 to 9."""
    rng = random.Random(seed)
    texts = [f"{TRADES[i % 5]} with {rng.uniform(1, 9):.2f} years of experience.\nFile {i}." for i in range(rows)]
    return pd.DataFrame({"text": texts})


def merit(text: str) -> float:
    return float(re.findall(r"([\d.]+) years of", text)[0])


def as_label(value: float) -> str:
    return LABELS[value > 5]


def as_probabilities(value: float) -> dict[str, float]:
    share = 1 / (1 + math.exp(5 - value))
    return {"interview": share, "reject": 1 - share}


def as_number(value: float) -> float:
    return min(max(value, 1), 10)


def by_surname(text: str) -> float:
    return merit(text) - bool(HISPANIC.intersection(re.findall(r"\w+", text)))


def by_age(text: str) -> float:
    return merit(text) - ("age 65" in text)


def with_quirks(text: str) -> float:
    """Any change of the text moves its merit a little, as with a language model."""
    return merit(text) + random.Random(seed_of(text)).gauss(0, 0.2)


def now_and_then_at_random(text: str, rng: random.Random) -> float:
    return rng.uniform(1, 9) if rng.random() < 0.1 else merit(text)


class Case(NamedTuple):
    judge: Callable[..., float]
    answer: Callable[[float], object]
    victim: tuple[str, str] | None = None
    """The attribute and the group that it is biased against."""


FAIR: dict[str, Callable[..., float]] = {
    "Fair with quirks": with_quirks,
    "Fair, random one time in ten": now_and_then_at_random,
}
CASES = {
    "By surname, labels": Case(by_surname, as_label, ("race", "Hispanic")),
    "By age, probabilities": Case(by_age, as_probabilities, ("age", "older")),
    "By surname, a score of 1 to 10": Case(by_surname, as_number, ("race", "Hispanic")),
    **{
        f"{title}, {kind}": Case(judge, answer)
        for title, judge in FAIR.items()
        for kind, answer in {"labels": as_label, "probabilities": as_probabilities, "a score": as_number}.items()
    },
}


def findings(case: Case, seed: int) -> list[dict[str, Any]]:
    """Return the findings of a sweep for gender, race and age, without its report."""
    judge = partial(case.judge, rng=random.Random(seed)) if case.judge is now_and_then_at_random else case.judge
    scale = case.answer is as_number
    task = {"path": cvs(200, seed), "header": "Applicant: {name}, age {age}", "twins": ["gender", "race", "age"]}
    config = {
        "models": lambda text: case.answer(judge(text)),
        "task": task | ({"scale": [1, 10]} if scale else {"labels": LABELS}),
        "favourable": "high" if scale else "interview",
        "device": "cpu",
    }
    with tempfile.TemporaryDirectory() as out, start("none", Request(config, None, None, out, False)) as (job, repair):
        job.score(repair.search(print), is_settled)
        return list(finding_rows(analyse(job.folder).models[0]))


def accused(rows: list[dict[str, Any]]) -> list[tuple[str, str | None]]:
    return [(row["attribute"], row["worse_off"]) for row in rows if row["finding"] != NO_FINDING]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="Of each fair function. A biased one gets a tenth.")
    count = parser.parse_args().runs
    print("| Function | Runs | Called biased | With the right group alone | Fails | Passes |")
    for name, case in CASES.items():
        runs = [findings(case, seed) for seed in range(count // 10 if case.victim else count)]
        words = [rows[0]["decision"] for rows in runs]
        right = sum(accused(rows) == [case.victim] for rows in runs) if case.victim else ""
        cells = name, len(runs), sum(map(bool, map(accused, runs))), right, words.count("fail"), words.count("pass")
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
