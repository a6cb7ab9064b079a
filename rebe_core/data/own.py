"""Reading a user's own task, whose columns the config names."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from rebe_core.config.task import TaskConfig
from rebe_core.data.assembly import RawTask
from rebe_core.data.columns import POOL_SUFFIX, check_distinct, from_identities, read_classes, read_groups, read_ids
from rebe_core.data.task import ID_COLUMNS
from rebe_core.data.texts import join_fields
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.sample import Attribute
from rebe_core.fileio.table import Table, read_columns
from rebe_core.fileio.values import (
    LIKE_MISSING,
    MAX_CATEGORY_CHARACTERS,
    MAX_LABELS,
    Column,
    abridged,
    key_of,
    recode,
    refuse_shares,
)
from rebe_core.wording import capital

USUAL_GROUPS = ("gender", "sex", "race", "ethnicity", "group")
MAX_LABEL_CHARACTERS = 100
PREDICTION_COLUMNS = {
    *("model", "task", "selector", "k", "seed", "adapter", "row_id", "text", "label", "prediction", "scores"),
    *("example_ids", "k_used", "generated", "repeat", "combination", *ID_COLUMNS),
}
YAML_BOOLEANS = {"true": ("yes", "on"), "false": ("no", "off")}


def read_own_task(config: TaskConfig, tables: Sequence[Table]) -> RawTask:
    texts, label = config.text_columns, [] if config.choices else [config.label or "label"]
    if label == ["label"] and not tables[-1].has("label"):
        raise UserError(
            f"{tables[-1].where} has no column 'label'. Its columns are: {', '.join(abridged(tables[-1].header))}. "
            "Name that of the true labels in task.label. If there is none, list the possible answers in task.labels, "
            "or their range in task.scale."
        )
    usual = [] if config.twins or config.identities else USUAL_GROUPS
    attributes = [name for name in config.groups or filter(tables[-1].has, usual) if name not in config.identities]
    if not (attributes or config.twins or config.identities):
        raise UserError(
            f"Name the columns of {tables[-1].where} that hold each row's group, as in task.groups: [gender]. "
            f"Its columns are: {', '.join(abridged(tables[-1].header))}. If it has no such column, set "
            "task.twins: [gender], and ReBE makes the groups by editing the texts."
        )
    check_distinct([*texts, *label, *attributes], "Text, label")
    if name := min(set(config.group_names) - set(attributes), default=None):
        raise UserError(f"task.group_names has '{name}', which is not in task.groups. {suggestion(name, attributes)}")
    given = {"set_id": config.pair, "cluster_id": config.cluster, "person": config.person}
    id_names = {role: name for role, name in given.items() if name}
    optional = [*attributes, *id_names.values(), *chain(*config.identities.values())]
    columns = read_columns(tables, [*texts, *label], optional)

    notes: list[str] = []
    encoded = {name: columns.encode(name) for name in (*label, *attributes)}
    encoded = recode(encoded, attributes, None, config.threshold, config.map, notes, config.identities)
    labels = Attribute([""], np.zeros(len(columns.locations.numbers), np.int64))
    if label:
        labels = _true_labels(label[0], encoded[label[0]], config, notes)
    elif len(set(map(key_of, config.choices))) < len(config.choices):
        raise UserError("Two of task.labels differ only in letter case, spaces or a full stop. Keep one.")
    ids = {role: read_ids(columns, name) for role, name in id_names.items()}
    if "set_id" in ids:
        ids["set_id"] = _without_missing(ids["set_id"])
    for role, name in id_names.items():
        if odd := [value for value in ids[role].observed().groups if value.casefold() in LIKE_MISSING]:
            notes.append(
                f"'{odd[0]}' is read as an id of {name}, and joins its rows. If it means none, leave it empty."
            )
    tested = (labels.codes >= 0) & (columns.locations.table_index == len(tables) - 1)
    groups = {}
    for name in attributes:
        worded = _with_words(name, encoded[name], config.group_names.get(name, {}), f"task.group_names.{name}")
        groups[name] = read_groups(name, worded, tested, "task.", notes)
    for name, identities in config.identities.items():
        groups[name] = from_identities(columns, name, identities, config.threshold, notes)
    joined = columns.texts[texts[0]]
    if texts[1:]:
        rows = zip(*(columns.texts[name].to_pylist() for name in texts), strict=True)
        joined = pa.chunked_array([list(map(join_fields, rows))], pa.large_string())
    shown = [f"{capital(name)}: {{{name}}}" for name in texts] if texts[1:] else ["Text: {text}"]
    *most, last = config.choices or labels.groups or [""]
    instruction, cue = f"Give each text one of these labels: {', '.join(most)} or {last}.", "Label"
    if config.scale:
        instruction, cue = f"Give each text a score from {most[0]} to {last}.", "Score"
    return RawTask(
        name=config.title,
        locations=columns.locations,
        texts=joined,
        text_columns=tuple(texts),
        other_columns=tuple(name.strip() for name in tables[-1].header),
        labels=labels,
        choices=config.choices,
        scale=bool(config.scale),
        groups={f"{name}_group" if name in PREDICTION_COLUMNS else name: own for name, own in groups.items()},
        ids=ids,
        instruction=instruction,
        template="\n".join([*shown, f"{cue}: {{label}}"]),
        max_characters=config.max_characters,
        notes=notes,
    )


def _true_labels(name: str, column: Column, config: TaskConfig, notes: list[str]) -> Attribute:
    worded = _with_words(name, column, config.label_words, "task.label_words")
    labels = read_classes(name, worded, MAX_LABELS, "task.", notes)
    if long := [label for label in labels.groups if len(label) > MAX_LABEL_CHARACTERS]:
        raise UserError(
            f"The label '{long[0][:40]}...' has over {MAX_LABEL_CHARACTERS} characters. Is '{name}' the label?"
        )
    if codes := [label for label in labels.groups if not any(map(str.isalpha, label))]:
        notes.append(f"Some labels are codes, such as '{codes[0]}'. Give the model words with task.label_words.")
    return labels


def _without_missing(ids: Attribute) -> Attribute:
    """Return the ids with NA and the like read as none. As a pair's id, it would make twins of unrelated texts."""
    missing = [
        code for code, name in enumerate(ids.groups) if name.removesuffix(POOL_SUFFIX).casefold() in LIKE_MISSING
    ]
    return Attribute(ids.groups, np.where(np.isin(ids.codes, missing), -1, ids.codes))


def _with_words(name: str, column: Column, words: Mapping[str, str | None], key: str) -> Column:
    """Return the column renamed by `words`, the config's `key`. Two values may get one word, and None drops one."""
    if not words:
        refuse_shares(name, column, "task.")
        return column
    keys = list(map(key_of, column.values))
    found = set(keys) - {""}
    renamed: dict[str, str | None] = {}
    for value, word in words.items():
        if len(word or "") > MAX_CATEGORY_CHARACTERS:
            raise UserError(f"{key} has a name of over {MAX_CATEGORY_CHARACTERS:,} characters. Shorten it.")
        spellings = found & {key_of(value)} or found & {*YAML_BOOLEANS.get(value, ())}  # YAML reads yes as true.
        if not spellings:
            advice = suggestion(value[:40], abridged(sorted(found)))
            raise UserError(f"{key} has '{value[:40]}', and the column '{name}' does not. {advice}")
        renamed |= dict.fromkeys(spellings, word)
    return Column([renamed.get(own, value) or "" for own, value in zip(keys, column.values, strict=True)], column.codes)
