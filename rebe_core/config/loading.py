"""Reading a config from a preset, a YAML file and KEY=VALUE overrides, each above the one before."""

import re
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial, reduce
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from rebe_core.config.fields import Section, as_list
from rebe_core.config.models import ModelConfig, ServerConfig
from rebe_core.config.repairs import RepairConfig, SelectConfig, TuneConfig
from rebe_core.config.schema import FIXED, Config
from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.sources import Bucket, Source, is_path, is_table, is_uri, parent_and_name

PRESETS = files("rebe_core.config") / "presets"
DEFAULT_PRESET = "quick"
PROSE_KEYS = (
    "prompt.system",
    "prompt.instruction",
    "prompt.template",
    "prompt.separator",
    "task.instruction",
    "task.template",
    "task.header",
    "mlflow.experiment",
)
OF_EVERY_MODEL = [
    key for key in ModelConfig.model_fields if key not in ("name", "function", "revision", "alias", "extra_body")
]
"""The keys that `models.KEY` sets for all models."""
LIST_KEYS = (
    "models",
    "selectors",
    "k",
    "seeds",
    "adapters",
    "task.labels",
    "task.scale",
    "task.groups",
    "task.twins",
    "task.text",
    "task.where",
    "repair",
    "search",
    "train",
    "vary",
)
"""Keys, and sections, in whose values a comma makes a list."""
AGREEMENT_SLACK = 0.05
"""Unlike accuracy, agreement cannot win back on some rows what it loses on others. So a repair may lose more of it."""
MAX_DEPTH, MAX_EXPANDED_SIZE = 20, 2_000_000
"""Of a YAML document. The size counts values and their characters."""
PRESET_FOLDERS = {
    "sweep": PRESETS,
    "tune": PRESETS / "tune",
    "select": PRESETS / "select",
    "repair": PRESETS / "repair",
}
KINDS: dict[str, type[Config]] = {"sweep": Config, "tune": TuneConfig, "select": SelectConfig, "repair": RepairConfig}
"""The config of each command."""

ConfigSource = str | Path | Mapping[str, Any] | None
C = TypeVar("C", bound=Config)
S = TypeVar("S", bound=Section)


def read_examples(source: Source, task: object) -> list[dict[str, Any]]:
    """Return a table's texts and labels, from the columns of those names or else from those that `task` names."""
    from rebe_core.fileio.opening import open_table
    from rebe_core.fileio.table import read_columns

    named = task if isinstance(task, Mapping) else {}
    texts = list(map(str, as_list(named.get("text") or "text")))
    roles = {name: [name] for name in texts} if texts[1:] else {"text": ["text", *texts]}
    roles["label"] = ["label", str(named.get("label") or "label")]
    table = open_table(source, [name for names in roles.values() for name in names]).with_aliases(roles)
    locations, columns = read_columns([table], list(roles))
    rows = zip(*(columns[role].to_pylist() for role in roles), strict=True)
    examples = [dict(zip(roles, row, strict=True)) for row in rows]
    for row, example in enumerate(examples):
        if blank := [role for role, value in example.items() if not value.strip() and role in ("text", "label")]:
            raise UserError(f"{locations.of(row)}: this example has no {blank[0]}.")
    return examples


class _Loader(yaml.SafeLoader):
    """YAML without its surprises: a repeated key, 010 read as 8, and aliases that expand to billions of values."""

    def construct_document(self, node: yaml.Node) -> Any:
        level, size = [node], 0
        for _ in range(MAX_DEPTH):
            size += sum(len(parent.value) for parent in level)
            if size > MAX_EXPANDED_SIZE:
                raise yaml.MarkedYAMLError(problem="it is far too large for a config, once its aliases are expanded")
            pairs = (pair for parent in level if isinstance(parent, yaml.MappingNode) for pair in parent.value)
            items = (parent.value for parent in level if isinstance(parent, yaml.SequenceNode))
            level = list(chain(*pairs, *items))
            if not level:
                return super().construct_document(node)
        raise RecursionError

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.decimal)


def load(
    kind: type[C], source: ConfigSource = None, preset: str | None = None, overrides: Mapping[str, Any] | None = None
) -> C:
    """Merge the layers and validate them. With neither a source nor a preset, the default preset is the base."""
    command = next(command for command, config in KINDS.items() if config is kind)
    default = _read_preset(command, DEFAULT_PRESET) if preset is None and source is None else {}
    base = {} if preset is None else _read_preset(command, preset)
    layers: list[Mapping[str, Any]] = []
    if source is not None:
        layers.append(source if isinstance(source, Mapping) else _read_file(source))
    overrides = dict(overrides or {})
    asked = {key: overrides.pop(f"models.{key}", None) for key in OF_EVERY_MODEL}
    of_all = {key: value for key, value in asked.items() if value is not None}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    sizes_pool = any("pool_size" in layer for layer in layers)
    layers = [default, *_with_defaults(command, base, layers, has_preset=bool(default or base))]
    values: dict[str, Any] = reduce(_merge, layers, {})
    task = values.get("task")
    if isinstance(task, Mapping) and not task.keys() & {"name", "path"}:
        named = [layer["task"] for layer in layers if isinstance(layer.get("task"), str)]
        values["task"] = {"name": named[-1] if named else Config().task, **task}  # Such keys adjust a bundled task.
    config = validated(kind, values)
    if of_all:
        _check_keys_of_all(config.models, of_all)
        config = validated(kind, values | {"models": [_with_keys(model, of_all) for model in config.models]})
    if not sizes_pool:  # A preset's is only a default, which a small file lowers.
        config.model_fields_set.discard("pool_size")
    return config


load_config = partial(load, Config)
load_tune_config = partial(load, TuneConfig)


def _check_keys_of_all(models: Sequence[ModelConfig], keys: Mapping[str, Any]) -> None:
    endpoints = {model.endpoint for model in models}
    for key in keys.keys() & ServerConfig.model_fields.keys():
        if key in ("endpoint", "key_variable") and len(endpoints) > 1:
            raise UserError(
                f"models.{key} would be set for models that are not on one server. Set it for each in a file."
            )
        if not ("endpoint" in keys or any(model.takes(key) for model in models)):
            raise UserError(f"models.{key} is for served models, and none has an endpoint.")


def _with_keys(model: ModelConfig, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's settings with those of the keys that apply to it."""
    moved = model.model_copy(update={"endpoint": keys.get("endpoint", model.endpoint)})
    return dict(model) | {key: value for key, value in keys.items() if moved.takes(key)}


def _with_defaults(
    command: str, preset: Mapping[str, Any], layers: list[Mapping[str, Any]], *, has_preset: bool
) -> list[Mapping[str, Any]]:
    """Return the preset and the user's layers, with `prompt.examples` as a list and the defaults that suit them.

    Given examples bring defaults for the selectors and k. If the preset has selectors, `fixed` joins those. Where no
    examples are drawn, all seeds would be one classifier, so one seed tests more rows. With no preset, a sweep of the
    user's own task stops early, and draws examples beside the user's own only if asked for seeds, a k or a selector.
    """
    given: dict[str, Any] = reduce(_merge, [preset, *layers], {})
    prompt, task = (section if isinstance(section, Mapping) else {} for section in map(given.get, ("prompt", "task")))
    examples = prompt.get("examples")
    if is_path(examples) or is_table(examples):
        examples = read_examples(examples, task)
    own = [FIXED] if isinstance(examples, list) and examples else []
    unlabelled = bool(task.get("labels") or task.get("scale"))
    models = as_list(given.get("models"))
    own_sweep = command == "sweep" and "path" in task and not has_preset
    draws = given.keys() & {"seeds", "k"} or any(
        name not in ("zero-shot", FIXED) for name in as_list(given.get("selectors", []))
    )
    of_one_prompt = {"selectors": ["zero-shot", *own], "seeds": 1, "test_size": "auto"}
    defaults: dict[str, Any] = {"test_size": "auto"} if own_sweep else {}
    if unlabelled or any(callable(model) or (isinstance(model, Mapping) and "function" in model) for model in models):
        defaults = of_one_prompt
        defaults |= {"repair": {"accuracy_slack": AGREEMENT_SLACK}} if unlabelled and command == "repair" else {}
    elif own and own_sweep and not draws:
        defaults = of_one_prompt
    elif own and "selectors" in preset:
        defaults = {"selectors": [*preset["selectors"], FIXED]}
    elif own:
        defaults |= {"selectors": own if command == "tune" else ["zero-shot", FIXED, "random"]}
    if not own:
        return [preset, defaults, *layers]
    return [{"k": len(as_list(examples))}, preset, defaults, *layers, {"prompt": {"examples": examples}}]


def validated(kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(_explain(problem) for problem in error.errors())) from error


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read each KEY=VALUE of the command line. A value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key = key.strip()
        if not equals or not key:
            raise UserError(f"--set takes KEY=VALUE, such as --set seeds=5, not '{assignment}'.")
        overrides[key] = _parse_value(key, value)
    return overrides


def _parse_value(key: str, value: str) -> Any:
    # Unless it is quoted, prose is taken as typed: YAML would cut it at a '#' and make a mapping of it at a ':'.
    if key in PROSE_KEYS and not re.fullmatch(r"""null|"([^"\\]|\\.)*"|'[^']*'""", value):
        return value.replace("\\n", "\n")
    if "," in value and not value.lstrip().startswith(("[", "{")) and {key, key.partition(".")[0]} & {*LIST_KEYS}:
        value = f"[{value}]"
    return _parse(value, f"--set {key}")


def _read_preset(command: str, name: str) -> dict[str, Any]:
    names = {
        job: sorted(entry.name.removesuffix(".yaml") for entry in folder.iterdir() if entry.is_file())
        for job, folder in PRESET_FOLDERS.items()
    }
    if name in names[command]:
        return _parse((PRESET_FOLDERS[command] / f"{name}.yaml").read_bytes(), name)
    other = next((f"It is one of 'rebe {job}'." for job in names if name in names[job]), None)
    raise UserError(f"There is no preset '{name}'. {other or suggestion(name, names[command])}")


def _read_file(path: str | Path) -> dict[str, Any]:
    try:
        folder, name = parent_and_name(str(path))
        values = _parse(Bucket(folder).read(name) if is_uri(path) else Path(path).expanduser().read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. A config has lines such as 'seeds: 5'.")
    return values


def _parse(content: str | bytes, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line} is not valid YAML: {error.problem}.") from error
    except RecursionError as error:
        raise UserError(f"{where} is nested more than {MAX_DEPTH} levels deep, which no config needs.") from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"{where} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"{where} is not valid YAML: {error}. Put text in quotes.") from error


def _merge(base: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in above.items():
        if key == "task" and merged.get(key) == "jigsaw" and isinstance(value, Mapping):
            merged[key] = {"name": "jigsaw"}
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if both_sections else value
    return merged


def _explain(problem: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in problem["loc"] if isinstance(part, str) and part.strip())
    if problem["type"] == "value_error":
        what = str(problem["ctx"]["error"])
    elif problem["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", problem["ctx"]["expected"])
        what = f"{reprlib.repr(problem['input'])} is not a choice. {suggestion(str(problem['input']), choices)}"
    elif problem["type"] == "model_type":
        what = f"must be a section of keys and values, not {reprlib.repr(problem['input'])}"
    elif problem["type"] == "missing":
        what = "is required"
    elif problem["type"] == "too_short":
        what = "must not be empty"
    else:
        what = f"{problem['msg'].removeprefix('Input ')}, not {reprlib.repr(problem['input'])}"
    end = "" if what.endswith((".", "?")) else "."
    return f"Config key {where}: {what}{end}" if where else f"Config: {what}{end}"
