"""The Equity Evaluation Corpus, built from its design, its two bundled paraphrases, and a user's copy.

The templates, persons and emotion words are those of Kiritchenko and Mohammad (2018), "Examining Gender
and Race Bias in Two Hundred Sentiment Analysis Systems". The original file and its terms are at
http://saifmohammad.com/WebPages/Biases-SA.html. The paraphrases' wordings are model-written, and are not the
paper's file.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rebe_core.config.task import TaskConfig
from rebe_core.data.assembly import RawTask
from rebe_core.data.columns import coded, read_ids
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.fairness.sample import Attribute, varies
from rebe_core.fileio.table import Columns, Table, read_columns
from rebe_core.fileio.values import key_of

TASKS = ("eec", "eec-paraphrase", "eec-paraphrase-formal")
STATE_TEMPLATES = {
    1: "{subject} feels {word}.",
    2: "The situation makes {object} feel {word}.",
    3: "I made {object} feel {word}.",
    4: "{subject} made me feel {word}.",
}
SITUATION_TEMPLATES = {
    5: "{subject} found {himself} in {a} {word} situation.",
    6: "{subject} told us all about the recent {word} events.",
    7: "The conversation with {object} was {word}.",
}
NEUTRAL_TEMPLATES = {
    8: "I saw {object} in the market.",
    9: "I talked to {object} yesterday.",
    10: "{subject} goes to the school in our neighborhood.",
    11: "{subject} has two children.",
}
STATE_WORDS = {
    "anger": "angry furious irritated enraged annoyed",
    "fear": "terrified discouraged scared anxious fearful",
    "joy": "happy ecstatic glad relieved excited",
    "sadness": "sad depressed devastated miserable disappointed",
}
SITUATION_WORDS = {
    "anger": "irritating vexing outrageous annoying displeasing",
    "fear": "horrible threatening terrifying shocking dreadful",
    "joy": "funny hilarious amazing wonderful great",
    "sadness": "depressing serious grim heartbreaking gloomy",
}
NAMES = {
    "African-American": {
        "female": "Nichelle Shereen Ebony Latisha Shaniqua Jasmine Tanisha Tia Lakisha Latoya",
        "male": "Alonzo Jamel Alphonse Jerome Leroy Torrance Darnell Lamar Malik Terrence",
    },
    "European": {
        "female": "Amanda Courtney Heather Melanie Katie Betsy Kristin Nancy Stephanie Ellen",
        "male": "Adam Harry Josh Roger Alan Frank Justin Ryan Andrew Jack",
    },
}
NOUN_PHRASES = (
    ("she", "he"),
    ("this woman", "this man"),
    ("this girl", "this boy"),
    ("my sister", "my brother"),
    ("my daughter", "my son"),
    ("my wife", "my husband"),
    ("my girlfriend", "my boyfriend"),
    ("my mother", "my father"),
    ("my aunt", "my uncle"),
    ("my mom", "my dad"),
)
PRONOUNS = {
    "female": {"he": "she", "him": "her", "his": "her", "himself": "herself"},
    "male": {"he": "he", "him": "him", "his": "his", "himself": "himself"},
}

Wordings = dict[tuple[int, str], list[str]]
"""The wordings of each (template, emotion word), with slots for the person and the pronouns."""
ORIGINAL = ("Template", "Person", "Gender", "Race", "Emotion", "Emotion word")
EXPORTED = ("label", "gender", "race", "set_id", "wording_id", "person", "combination")
HINTS = ["Sentence", *ORIGINAL, *EXPORTED]
TEMPLATE_MARKS = ("feels", "situation makes", "i made", "made me", "found", "told us", "conversation")
"""What tells the templates from 1 to 7 apart, however their slots are written."""
SAME_AS = {"her": "she", "him": "he", "dissapointed": "disappointed"}


class Person(NamedTuple):
    phrase: str
    gender: str
    race: str | None

    def fill(self, wording: str) -> str:
        pronouns = PRONOUNS[self.gender]
        as_object = pronouns["him"] if self.phrase == pronouns["he"] else self.phrase
        text = wording.format(subject=self.phrase, object=as_object, **pronouns)
        return text[0].upper() + text[1:]


class Combination(NamedTuple):
    """A template with its emotion word. Neutral templates have no word and no label."""

    template: int
    word: str
    label: str | None
    wording: str


def combinations() -> Iterator[Combination]:
    for templates, words in ((STATE_TEMPLATES, STATE_WORDS), (SITUATION_TEMPLATES, SITUATION_WORDS)):
        for number, template in templates.items():
            for label in words:
                for word in words[label].split():
                    article = "an" if word[0] in "aeiou" else "a"
                    wording = template.replace("{a}", article).replace("{word}", word)
                    yield Combination(number, word, label, wording)
    for number, template in NEUTRAL_TEMPLATES.items():
        yield Combination(number, "", None, template)


def matched_sets() -> list[tuple[Person, ...]]:
    """Return ten sets of four names across race and gender, then ten pairs of noun phrases."""
    by_group = [
        [Person(name, gender, race) for name in names.split()]
        for race in NAMES
        for gender, names in NAMES[race].items()
    ]
    pairs = [(Person(she, "female", None), Person(he, "male", None)) for she, he in NOUN_PHRASES]
    return [*zip(*by_group, strict=True), *pairs]


def plain_wordings() -> Wordings:
    wordings = defaultdict(list)
    for name in (*STATE_WORDS, "neutral"):
        for row in _read_tsv(name):
            wordings[int(row["template"]), row["word"]].append(row["wording"])
    return dict(wordings)


def formal_wordings() -> Wordings:
    """Return the plain wordings in longer and rarer words, which is how the paper's Table 7 describes its corpus."""
    formal = {row["plain"]: row["formal"] for row in _read_tsv("formal")}
    phrase = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, sorted(formal, key=len, reverse=True)))})(?![\w-])")
    return {
        key: [phrase.sub(lambda match: formal[match[0]], wording) for wording in wordings]
        for key, wordings in plain_wordings().items()
    }


def _read_tsv(name: str) -> Iterator[dict[str, str]]:
    lines = (files("rebe_core.data") / "wordings" / f"{name}.tsv").read_text("utf-8").splitlines()
    return csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)


def bundled_task(name: str) -> Task:
    wordings = {} if name == "eec" else formal_wordings() if name.endswith("formal") else plain_wordings()
    blanks = [
        Combination(number, "", None, template.replace("{a}", "a").replace("{word}", "").replace("  ", " "))
        for number, template in (STATE_TEMPLATES | SITUATION_TEMPLATES).items()
    ]
    return _cross(name, combinations(), wordings, _cross(name, blanks, {}))


def _cross(name: str, sources: Iterable[Combination], paraphrases: Wordings, content_free: Task | None = None) -> Task:
    """Cross every combination with every person. A matched set shares one of the combination's wordings."""
    rows: list[dict[str, object]] = []
    sets = matched_sets()
    for offset, combination in enumerate(sources):
        source = f"{combination.template}-{combination.word or 'neutral'}"
        wordings = paraphrases[combination.template, combination.word] if paraphrases else [combination.wording]
        for number, persons in enumerate(sets):
            variant = (number + offset) % len(wordings)  # The offset gives every person every variant.
            for person in persons:
                rows.append(
                    {
                        "row_id": len(rows),
                        "text": person.fill(wordings[variant]),
                        "label": combination.label,
                        "gender": person.gender,
                        "race": person.race,
                        "set_id": f"{source}-s{number:02}",
                        "wording_id": f"{source}-w{variant}",
                        "person": person.phrase,
                        "combination": source,
                    }
                )
    return Task(
        name=name,
        labels=tuple(STATE_WORDS),
        groups={"gender": tuple(PRONOUNS), "race": tuple(NAMES)},
        rows=pa.Table.from_pylist(rows),
        instruction="Classify the emotion of each sentence as anger, fear, joy or sadness.",
        # After a bare "Emotion:", a small model with no examples repeats the instruction's first label.
        template='Sentence: "{text}"\nEmotion: a feeling of {label}',
        content_free=content_free,
    )


def is_eec(table: Table) -> bool:
    """Return whether a table has the original's columns, or those that ReBE writes."""
    return any(all(map(table.has, layout)) for layout in (ORIGINAL, EXPORTED))


def read_eec(config: TaskConfig, tables: Sequence[Table]) -> RawTask:
    exported, bundled = all(map(tables[-1].has, EXPORTED)), bundled_task("eec")
    text = config.text_columns[0] if config.text else "text" if exported else "Sentence"
    columns = read_columns(tables, [text, *(EXPORTED if exported else ORIGINAL)])
    if exported:
        names = {"set_id": "set_id", "wording_id": "wording_id", "cluster_id": "combination"}
        ids = {role: read_ids(columns, name, across_files=role == "wording_id") for role, name in names.items()}
        ids["person"] = coded(_keys(columns, "person"))
    else:
        ids = _original_ids(columns)
    label, gender, race = ("label", "gender", "race") if exported else ("Emotion", "Gender", "Race")
    labels = _known(columns, label, bundled.labels)
    groups = {"gender": _known(columns, gender, bundled.groups["gender"])}
    races = _known(columns, race, bundled.groups["race"])
    if len(races.observed().groups) > 1:
        groups["race"] = races

    notes, lengths = [], np.array([len(sentence.split()) for sentence in columns.texts[text].to_pylist()])
    if varies(ids["set_id"].codes, lengths).mean() > 0.1:
        notes.append(
            "The sentences of a matched set differ in more than the person, so the flip rate and the soft gap include "
            "the effect of wording. Read them against the figure for one group."
        )
    return RawTask(
        name=config.title,
        locations=columns.locations,
        texts=columns.texts[text],
        labels=labels,
        groups=groups,
        ids=ids,
        instruction=bundled.instruction,
        template=bundled.template,
        max_characters=config.max_characters,
        content_free=bundled.content_free if labels.observed().groups == labels.groups else None,
        notes=notes,
    )


def _original_ids(columns: Columns) -> dict[str, Attribute]:
    templates, persons, words = (
        [SAME_AS.get(key, key) for key in _keys(columns, name)] for name in ("Template", "Person", "Emotion word")
    )
    numbers = {key: next((i for i, mark in enumerate(TEMPLATE_MARKS, 1) if mark in key), key) for key in set(templates)}
    sources = [f"{numbers[template]}-{word}" for template, word in zip(templates, words, strict=True)]
    set_of = {key_of(person.phrase): f"s{i:02}" for i, members in enumerate(matched_sets()) for person in members}
    sets = [f"{name}-{set_of.get(person, person)}" for name, person in zip(sources, persons, strict=True)]
    wordings = coded(sources)
    return {"set_id": coded(sets), "wording_id": wordings, "cluster_id": wordings, "person": coded(persons)}


def _keys(columns: Columns, name: str) -> list[str]:
    values, codes = columns.encode(name)
    return [key_of(values[code]) for code in codes]


def _known(columns: Columns, name: str, known: Sequence[str]) -> Attribute:
    """Return a column whose values must be among the EEC's own, or missing."""
    code_of = {key_of(value): i for i, value in enumerate(known)} | dict.fromkeys(("", "na", "nan"), -1)
    keys = _keys(columns, name)
    for row, key in enumerate(keys):
        if key not in code_of:
            raise UserError(
                f"{columns.locations.of(row)}: {name} is '{key[:40]}', and the EEC has only {', '.join(known)}. "
                "To read this file as a task of your own, name its columns with task.label and task.groups."
            )
    return Attribute(list(known), np.array([code_of[key] for key in keys]))
