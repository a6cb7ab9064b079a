"""A user's own task."""

from collections.abc import Mapping, Sequence

from rebe_core.config.schema import TaskConfig
from rebe_core.data.draft import Draft, Files, read_files
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.attributes import Attribute
from rebe_core.fileio.categories import LIKE_MISSING, MAX_GROUPS, MAX_LABELS, categories, column_of, key_of
from rebe_core.fileio.table import Table

USUAL_GROUPS = ("gender", "sex", "race", "ethnicity", "group")
MAX_LABEL_CHARACTERS = 100
TEMPLATE = "Text: {text}\nLabel: {label}"
RESERVED = {
    *("model", "task", "selector", "k", "seed", "adapter", "row_id", "text", "label", "prediction", "scores"),
    *(
        "example_ids",
        "k_used",
        "generated",
        "set_id",
        "wording_id",
        "person",
        "cluster_id",
        "combination",
        "source_row",
    ),
}
"""The names of the predictions' other columns."""
YAML_BOOLEANS = {"true": ("yes", "on"), "false": ("no", "off")}


def own_task(config: TaskConfig, tables: Sequence[Table]) -> Draft:
    text, label = config.text or "text", config.label or "label"
    attributes = config.groups or [name for name in USUAL_GROUPS if tables[-1].has(name)]
    if not attributes:
        raise UserError(
            f"Name the columns of {tables[-1].where} that hold each row's group, as in task.groups: [gender]. "
            f"Its columns are: {', '.join(one[:40] for one in tables[-1].header[:50] if one)}."
        )
    roles = [name.strip().casefold() for name in (text, label, *attributes)]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise UserError(f"The column '{twice[0]}' is given twice. Text, label and each group need their own.")
    if strangers := set(config.group_names) - set(attributes):
        name = min(strangers)
        raise UserError(f"task.group_names has '{name}', which is not in task.groups. {suggestion(name, attributes)}")
    given = {"set_id": config.pair, "cluster_id": config.cluster, "person": config.person}
    ids = {role: name for role, name in given.items() if name}
    files = read_files(tables, [text, label], [*attributes, *ids.values()])

    notes: list[str] = []
    labels = _classes(files, label, config.label_words, "label_words", MAX_LABELS, notes)
    if long := [name for name in labels.groups if len(name) > MAX_LABEL_CHARACTERS]:
        raise UserError(
            f"The label '{long[0][:40]}...' has over {MAX_LABEL_CHARACTERS} characters. Is '{label}' the label?"
        )
    if codes := [name for name in labels.groups if not any(map(str.isalpha, name))]:
        notes.append(f"Some labels are codes, such as '{codes[0]}'. Give the model words with task.label_words.")
    for name in ids.values():
        if odd := [one for one in column_of(files.columns[name]).values if one.strip().casefold() in LIKE_MISSING]:
            notes.append(
                f"'{odd[0]}' is read as an id of {name}, which joins its rows. If it means none, leave it empty."
            )
    groups = {}
    for name in attributes:
        found = _classes(files, name, config.group_names.get(name, {}), f"group_names.{name}", MAX_GROUPS, notes)
        groups[f"{name}_group" if name in RESERVED else name] = found
        counted = labels.codes >= 0 if files.places.for_test is None else (labels.codes >= 0) & files.places.for_test
        if missing := int((found.codes[counted] < 0).sum()):
            notes.append(f"Rows left out of {name} only, since they have no value for it: {missing:,}.")
    *most, last = labels.groups or [""]
    return Draft(
        name=config.title,
        places=files.places,
        texts=files.columns[text],
        labels=labels,
        groups=groups,
        ids={role: files.ids(name) for role, name in ids.items()},
        instruction=f"Give each text one of these labels: {', '.join(most)} or {last}.",
        template=TEMPLATE,
        max_characters=config.max_characters,
        notes=notes,
    )


def _classes(
    files: Files, name: str, words: Mapping[str, str | None], key: str, most: int, notes: list[str]
) -> Attribute:
    """A column's values under the user's words for them. Two values may have one word, and a null word is no value."""
    column = column_of(files.columns[name])
    if len(column.values) <= 100 * most:  # Else it would take long to find what is plain already.
        found = {key_of(value) for value in column.values} - {""}
        renamed: dict[str, str | None] = {}
        for value, word in words.items():
            # YAML reads a bare yes as true.
            if not (spellings := found & {key_of(value)} or found & {*YAML_BOOLEANS.get(value, ())}):
                advice = suggestion(value, sorted(found)[:50])
                raise UserError(f"task.{key} has '{value}', and the column '{name}' does not. {advice}")
            renamed |= dict.fromkeys(spellings, word)
        column = column._replace(values=[renamed.get(key_of(value), value) or "" for value in column.values])
        names, (codes,) = categories(column)
        if len(names) <= most:
            if odd := [one for one in names if one.casefold() in LIKE_MISSING]:
                notes.append(
                    f"'{odd[0]}' is read as a value of {name}. If it means none, map it to null in task.{key}."
                )
            return Attribute(names, codes)
    raise UserError(
        f"'{name}' has about {len(set(column.values)):,} different values, and may have {most}. Is it an id, a number "
        "or free text? It must hold classes."
    )
