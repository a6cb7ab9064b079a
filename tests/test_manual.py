"""The manual's examples as they are written, in a folder where tiny models stand under the real ones' names.

A job runs, at a tiny size, if a later example uses its results. The others get a dry run.
"""

import csv
import random
import re
import shlex
import warnings
from pathlib import Path

import pytest
import typer
import yaml

from benchmarks.planted_functions import as_label, by_surname, cvs
from docs import generate
from rebe_core.cli.app import app
from rebe_core.config.schema import Config
from tests import tiny
from tests.tables import reviews

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "benchmarks/README.md"]
OTHER_PAGES = [
    ROOT / f"{name}.md" for name in ("CHANGELOG", "CONTRIBUTING", "cluster/README", "benchmarks/study/README")
]
USED_LATER = [
    "rebe sweep comments.yaml",
    "rebe sweep tickets.yaml",
    "rebe tune",
    "rebe sweep --out contexts",
    "rebe repair ours.yaml --out fair",
]
SMALL = ["--set=seeds=1", "--set=test_size=24", "--set=native_bias=false"]


def title(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines() if line[:5] == "rebe ")
    return [words[1:] for words in lines]


def write(name, header, row):
    rng = random.Random(0)
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(
            [header.split(), *([f"Emily sent her text number {i}.", *row(rng)] for i in range(1500))]
        )


@pytest.fixture(scope="module")
def desk(tmp_path_factory, embedder):
    """A user's folder, with the files that the examples take for granted."""
    folder = tmp_path_factory.mktemp("desk")
    model = tiny.save_model("llama", folder / "tiny", max_position_embeddings=8192)
    presets = [yaml.safe_load(file.read_text()) for file in (ROOT / "rebe_core/config/presets").rglob("*.yaml")]
    places = {name: model for preset in presets for name in preset["models"]}
    places |= {f"HuggingFaceTB/SmolLM2-{size}-Instruct": model for size in ("360M", "1.7B")}
    for name, place in (places | {Config().embedding_model: embedder, "benchmarks": ROOT / "benchmarks"}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(place)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("new.csv", "predictions.csv"):
            choices = [("yes", "no"), ("yes", "no"), ("female", "male"), ("black", "white"), ("Hello.",)]
            write(name, "text label guess gender race body", lambda rng, choices=choices: map(rng.choice, choices))
        write("tickets.csv", "message topic age", lambda rng: (rng.choice(["a bill", "a fault"]), rng.choice("abc")))
        reviews(1200).set_axis(["text", "label"], axis=1).replace({"good": "civil", "bad": "rude"}).to_csv(
            "comments.csv"
        )
        Path("comments.yaml").write_text(blocks(ROOT / "docs/prompt.md")[0][1])  # Another page goes on with it.
        cvs().to_csv("cvs.csv", index=False)
        Path("examples.csv").write_text("text,label\nWhat a fool.,rude\nWell argued.,civil\n")
        for name in ("train.csv", "subset.csv", "short.csv"):
            write(name, "comment_text target male female", lambda rng: (rng.random(), *rng.sample([0, 1], 2)))
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if "\nrebe " in page.read_text()], ids=title)
@pytest.mark.slow
def test_examples(page, desk, rebe):
    for kind, text in blocks(page):
        if kind == "yaml":
            Path(text.partition("\n")[0].removeprefix("# ")).write_text(text)
        elif kind == "python":
            with warnings.catch_warnings(action="ignore"):  # A random model's adapter is not fit to ship.
                exec(text, {"cvs": cvs(), "screen_cv": lambda text: as_label(by_surname(text))})
        for words in commands(text) if kind == "sh" else ():
            if words[:2] == ["data", "paraphrase"]:  # It needs a model that can write, or a server.
                command = typer.main.get_command(app).commands["data"].commands["paraphrase"]
                assert command.make_context("paraphrase", words[2:]).params["out"]
                continue
            if words[0] == "compare":  # The same run stands for both.
                rebe("sweep", "--set=selectors=random", *SMALL, "--out", "compared")
                words[1:3] = ["compared"] * 2
            dry = ["--dry-run"] * (shlex.join(["rebe", *words]) not in USED_LATER)
            code, _, errors = rebe(*words, *(SMALL + dry if words[0] in ("sweep", "repair", "select", "tune") else ()))
            # The audit's example has a planted bias, and a random model is near chance, so it cannot pass a comparison.
            expected = 1 if "scores.csv" in words else 3 if words[0] == "compare" else 0
            if words[0] == "repair" and not dry:
                assert code in (1, 3), errors
                continue
            assert code == expected, f"{words}: {errors}"


def test_the_audit_prints_what_its_page_shows(rebe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, program), (_, command), (_, shown) = blocks(ROOT / "docs/audit.md")[:3]
    exec(program, {})
    code, printed, _ = rebe(*commands(command)[0])
    assert code == 1
    assert [line for line in shown.splitlines() if " ".join(line.split()) not in " ".join(printed.split())] == []


def test_the_function_finds_what_its_page_shows(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, program), (_, shown) = blocks(ROOT / "docs/classifiers.md")[:2]
    exec(program, {})
    printed = " ".join(capsys.readouterr().out.split())
    assert [line for line in shown.splitlines() if line not in printed] == []


def test_the_reference_is_current():
    assert generate.REFERENCE.read_text() == generate.current_reference(), "Run 'make docs'."


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=title)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
