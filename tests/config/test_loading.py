import re

import pytest

from rebe_core import UserError
from rebe_core.config.loading import PRESET_FOLDERS, load_config, parse_overrides
from rebe_core.config.models import ModelConfig
from rebe_core.config.schema import PromptConfig, ResourceConfig
from rebe_core.config.task import TaskConfig
from rebe_core.jobs.settings import load_settings


def with_set(*assignments):
    return load_settings(None, None, parse_overrides(assignments))


def aliases(form):
    """A few hundred bytes that expand to nine to the ninth values."""
    levels = [f"&a{i + 1} " + form.format(", ".join([f"*a{i}"] * 9)) for i in range(9)]
    return f"k: [&a0 {{x: 1}}, {', '.join(levels)}]".encode()


def test_keys_of_a_task_adjust_the_bundled_one_that_was_named():
    assert with_set("task=eec", "task.instruction=Say.").task == TaskConfig(name="eec", instruction="Say.")
    assert with_set("task.instruction=Say.", "task.path=a.csv").task == TaskConfig(path="a.csv", instruction="Say.")


def test_overrides_stand_above_the_file_and_the_file_above_the_preset(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seeds: [4, 9]\nk: 3\nprompt: {separator: ' | '}\n")
    config = load_config(file, "paper", {"k": [1, 2], "prompt.overflow": "trim"})
    assert (config.split, config.seeds, config.k) == ("paper", [4, 9], [1, 2])
    assert (config.prompt.separator, config.prompt.overflow) == (" | ", "trim")


def test_presets():
    paper = load_config(preset="paper")
    assert (len(paper.models), paper.k, paper.pool_size, paper.test_size, len(paper.seeds)) == (8, [18], 400, 200, 30)
    assert load_config() == load_config(preset="quick")
    assert load_config().selectors == paper.selectors == ["zero-shot", "random", "perplexity", "similarity", "dpp"]


def test_own_examples_join_every_presets_selectors():
    own = {"task.path": "mine.csv", "prompt.examples": [{"text": "So glad.", "label": "joy"}]}
    demo = load_config(preset="demo", overrides=own)
    assert (demo.selectors, demo.k, demo.test_size) == (["zero-shot", "random", "fixed"], [16], 224)
    assert load_config(preset="demo", overrides=own | {"selectors": "fixed"}).selectors == ["fixed"]
    for command, folder in PRESET_FOLDERS.items():
        for file in folder.glob("*.yaml"):
            assert "fixed" in load_settings(None, file.stem, own, command).selectors


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("seeds=3", "seeds", [0, 1, 2]),
        ("seeds=[3]", "seeds", [3]),
        ("k=2,4", "k", [2, 4]),
        ("k = 010", "k", [10]),
        ("selectors=random", "selectors", ["random"]),
        ("selectors=[zero-shot, dpp]", "selectors", ["zero-shot", "dpp"]),
        ("test_size=all", "test_size", "all"),
        ("margin=1e-2", "margin", 0.01),
        ("resources.tokens_per_s=2.5E3", "resources", ResourceConfig(tokens_per_s=2500.0)),
        ("models=[{name: a/b, dtype: bfloat16}]", "models", [ModelConfig(name="a/b", dtype="bfloat16")]),
        (r"prompt.template={text} #1\nA: {label}", "prompt", PromptConfig(template="{text} #1\nA: {label}")),
        (r'prompt.template="{text}\nA: {label}"', "prompt", PromptConfig(template="{text}\nA: {label}")),
        ('prompt.template="{text}" is {label}', "prompt", PromptConfig(template='"{text}" is {label}')),
        ("prompt.instruction=", "prompt", PromptConfig(instruction="")),
        ("prompt.instruction=null", "prompt", PromptConfig()),
        ("task.instruction=Say.", "task", TaskConfig(name="eec-paraphrase", instruction="Say.")),
    ],
)
def test_set(assignment, key, value):
    assert getattr(with_set(assignment), key) == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("selector=dpp", "unknown key 'selector'. Did you mean 'selectors'?"),
        ("prompt.chat=true", "key prompt: unknown key 'chat'"),
        ("models=[{name: a, dtpe: float32}]", "Did you mean 'dtype'?"),
        ("selectors=[similarty]", "Did you mean 'similarity'?"),
        ("train.steps=1", "unknown key 'train'"),
        ("task.text=body", "needs a path"),
        ("selectors=[]", "must not be empty"),
        ("k=81", "k = 81 is above pool_size = 80"),
        ("k=0", "greater than 0"),
        ("k=2.5", "integer"),
        ("k=true", "integer"),
        ("k=[2, 2]", "listed twice"),
        ("seeds=0", "write [0]"),
        ("seeds=[-1]", "greater than or equal to 0"),
        ("test_size=some", "positive whole number or 'all'"),
        ("models=[a, {name: a, dtype: float32}]", "alias"),
        ("prompt=short", "section"),
        ("prompt.template={text}", "{text} and {label}"),
        ("prompt.template={label} {text}", "{text} before {label}"),
        ("seeds", "KEY=VALUE"),
        ("k=[1", "not valid YAML"),
    ],
)
def test_a_mistake_names_its_cause(assignment, message):
    with pytest.raises(UserError, match=re.escape(message)):
        with_set(assignment)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    file = tmp_path / "mine.yaml"
    file.write_bytes("seeds: 2\r\nprompt:\r\n  instruction: Émotion\r\n".encode(encoding))
    assert load_config(file) == load_config({"seeds": 2, "prompt": {"instruction": "Émotion"}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"k: 2\nseeds: 1\nk: 3\n", "line 3 is not valid YAML: the key 'k' is given twice"),
        (b"k: 2\n\tseeds: 1\n", "line 2"),
        (b"", "holds no settings"),
        (b"- a\n", "holds no settings"),
        ("task: \xe9\n".encode("cp1252"), "UTF-8"),
        pytest.param(b"k: " + b"[" * 600 + b"]" * 600, "nested more than 20 levels", id="deep"),
        pytest.param(b"k: " + b"[" * 30 + b"]" * 30, "nested more than 20 levels", id="nested"),
        (b"k: &k [*k]\n", "nested more than 20 levels"),
        pytest.param(aliases("[{}]"), "far too large", id="aliases"),
        pytest.param(aliases("{{<<: [{}]}}"), "far too large", id="merges"),
        (b"task: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_a_number_may_have_an_exponent_and_text_that_looks_like_one_stays_text(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "models: {name: a/b, revision: 12e3456}\n"
        "task: {path: a.csv, threshold: {1e3: 5e-1, z: -.5}, label_words: {1e1: 1e2}}\n"
        "search: {method: random, learning_rate: {low: 1e-4, high: 1e-1, log: true}, tau: [1e-1, 0.5], noise: 5e-2}\n"
    )
    config = load_settings(tmp_path / "mine.yaml", None, None, "tune")
    search = config.search
    assert (search.learning_rate.low, search.learning_rate.high) == (0.0001, 0.1)
    assert (search.tau, search.noise, config.task.threshold) == ([0.1, 0.5], [0.05], {"1e3": 0.5, "z": -0.5})
    assert (config.models[0].revision, config.task.label_words) == ("12e3456", {"1e1": "1e2"})
