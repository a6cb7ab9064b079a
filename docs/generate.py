"""Rewrite the generated parts of reference.md from the commands and the config's schema. `make docs` runs it."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from rebe_core.cli.app import app
from rebe_core.config.fields import Section
from rebe_core.config.models import ModelConfig
from rebe_core.config.repairs import RepairConfig, SelectConfig, TuneConfig
from rebe_core.config.schema import Config
from rebe_core.config.task import TaskConfig

REFERENCE = Path(__file__).with_name("reference.md")
PART = re.compile(r"(?s)(<!--generated:(\w+)-->\n).*?(<!--end-->)")


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def usage() -> str:
    """Return each command with its arguments and the names of its options. Commands that take the same share a line."""
    names_by_usage: dict[str, list[str]] = {}
    for name, command in commands(typer.main.get_command(app)):
        words = []
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                words.append(parameter.metavar)
            elif parameter.required:
                words.append(f"{parameter.opts[0]} {parameter.metavar}")
            else:
                words.append(f"[{parameter.opts[0]}]")
        names_by_usage.setdefault(" ".join(words), []).append(name)
    lines = [f"rebe {'|'.join(names)} {words}" for words, names in names_by_usage.items()]
    wrapped = [textwrap.fill(line, 116, subsequent_indent="    ", break_on_hyphens=False) for line in lines]
    return "\n".join(["```text", *wrapped, "```"])


def keys(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Return the fields by their dotted keys, with those of nested sections."""
    found: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            found |= keys(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def keys_beyond_a_sweep(section: type[Section]) -> dict[str, FieldInfo]:
    common = keys(Config)
    return {
        key: field for key, field in keys(section).items() if key not in common or field.default != common[key].default
    }


def written(value: Any) -> str:
    """Return a value as a user would write it."""
    if isinstance(value, ModelConfig):
        return value.name
    if isinstance(value, list):
        if value == list(range(len(value))):
            return str(len(value))  # A count of seeds.
        return written(value[0]) if len(value) == 1 else f"[{', '.join(map(written, value))}]"
    return value if isinstance(value, str) and value.strip() else json.dumps(value)


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def row(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"The key {key} needs a docstring.")
    default = "" if field.is_required() or field.default in (None, [], {}) else f"`{written(field.default)}`"
    meaning = " ".join(field.description.split())
    others = [f"`{choice}`" for choice in choices(field.annotation) if f"`{choice}`" not in default + meaning]
    if others:
        meaning += f" Also {', '.join(others)}."
    return f"| `{key}` | {default} | {meaning} |"


def table(fields: dict[str, FieldInfo]) -> str:
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *(row(*item) for item in fields.items())])


def current_reference() -> str:
    model = keys(ModelConfig)
    parts = {
        "commands": usage(),
        "sweep": table(keys(Config)),
        "model": table(dict(sorted(model.items(), key=lambda item: item[0] not in ModelConfig.__annotations__))),
        "task": table(keys(TaskConfig, "task.")),
        "repair": table(keys_beyond_a_sweep(RepairConfig)),
        "select": table(keys_beyond_a_sweep(SelectConfig)),
        "tune": table(keys_beyond_a_sweep(TuneConfig)),
    }
    return PART.sub(lambda part: f"{part[1]}\n{parts[part[2]]}\n\n{part[3]}", REFERENCE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    REFERENCE.write_text(current_reference(), encoding="utf-8")
