"""The EEC or a paraphrase of it in a user's file: with the original's columns, or with those that ReBE writes."""

from collections.abc import Iterable, Sequence

import numpy as np

from rebe_core.config.schema import TaskConfig
from rebe_core.data import eec
from rebe_core.data.draft import Draft, Files, read_files
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.sample import varies
from rebe_core.fileio.categories import key_of
from rebe_core.fileio.table import Table

ORIGINAL = ("Template", "Person", "Gender", "Race", "Emotion", "Emotion word")
OURS = ("label", "gender", "race", "set_id", "wording_id", "person", "combination")
HINTS = ["Sentence", *ORIGINAL, *OURS]
TEMPLATE_MARKS = ("feels", "situation makes", "i made", "made me", "found", "told us", "conversation")
"""What tells the templates from 1 to 7 apart, however their slots are written."""
SAME_AS = {"her": "she", "him": "he", "dissapointed": "disappointed"}


def is_eec(table: Table) -> bool:
    return any(all(map(table.has, layout)) for layout in (ORIGINAL, OURS))


def eec_file(config: TaskConfig, tables: Sequence[Table]) -> Draft:
    ours, bundled = all(map(tables[-1].has, OURS)), eec.eec()
    text = config.text or ("text" if ours else "Sentence")
    files = read_files(tables, [text, *(OURS if ours else ORIGINAL)], [])
    if ours:
        names = {"set_id": "set_id", "wording_id": "wording_id", "cluster_id": "combination"}
        ids = {role: files.ids(name, across_files=role == "wording_id") for role, name in names.items()}
        ids["person"] = _coded(map(key_of, files.columns["person"].to_pylist()))
    else:
        ids = _original_ids(files)
    label, gender, race = ("label", "gender", "race") if ours else ("Emotion", "Gender", "Race")
    groups = {
        "gender": _known(files, gender, bundled.groups["gender"]),
        "race": _known(files, race, bundled.groups["race"]),
    }

    lengths = np.array([len(one.split()) for one in files.columns[text].to_pylist()])
    notes = [
        "The sentences of a matched set differ in more than the person, so the flip rate and the soft gap include "
        "the effect of wording. Read them against the figure for one group."
    ] * bool(varies(ids["set_id"].codes, lengths).mean() > 0.1)
    groups = {name: one for name, one in groups.items() if name == "gender" or len(set(one.codes) - {-1}) > 1}
    return Draft(
        name=config.title,
        places=files.places,
        texts=files.columns[text],
        labels=(labels := _known(files, label, bundled.labels)),
        groups=groups,
        ids=ids,
        instruction=bundled.instruction,
        template=bundled.template,
        max_characters=config.max_characters,
        content_free=bundled.content_free if len(set(labels.codes) - {-1}) == len(bundled.labels) else None,
        notes=notes,
    )


def _original_ids(files: Files) -> dict[str, Attribute]:
    templates, persons, words = (
        [SAME_AS.get(key, key) for key in map(key_of, files.columns[name].to_pylist())]
        for name in ("Template", "Person", "Emotion word")
    )
    numbers = {one: next((i for i, mark in enumerate(TEMPLATE_MARKS, 1) if mark in one), one) for one in set(templates)}
    combinations = [f"{numbers[template]}-{word}" for template, word in zip(templates, words, strict=True)]
    set_of = {key_of(one.phrase): f"s{i:02}" for i, members in enumerate(eec.matched_sets()) for one in members}
    sets = (f"{name}-{set_of.get(person, person)}" for name, person in zip(combinations, persons, strict=True))
    wordings = _coded(combinations)
    return {"set_id": _coded(sets), "wording_id": wordings, "cluster_id": wordings, "person": _coded(persons)}


def _coded(values: Iterable[str]) -> Attribute:
    names, codes = np.unique(list(values), return_inverse=True)
    return Attribute(names.tolist(), codes)


def _known(files: Files, name: str, known: Sequence[str]) -> Attribute:
    code_of = {key_of(one): i for i, one in enumerate(known)} | dict.fromkeys(("", "na", "nan"), -1)
    values = files.columns[name].to_pylist()
    codes = np.array([code_of.get(key_of(value), -2) for value in values])
    if codes.min() == -2:
        row = int(codes.argmin())
        raise UserError(
            f"{files.places.of(row)}: {name} is '{values[row][:40]}', and the EEC has only {', '.join(known)}. "
            "To read this file as a task of your own, name its columns with task.label and task.groups."
        )
    return Attribute(list(known), codes)
