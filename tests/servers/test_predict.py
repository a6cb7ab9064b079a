"""`rebe predict` asks a server for no answer twice, and takes none for the answer to another question."""

import sys
import threading

import pandas as pd
import pytest

import rebe_core
from benchmarks.servers import llama_server, write_gguf
from rebe_core import UserError
from rebe_core.classifiers.classifier import Classifier
from rebe_core.config.models import ModelConfig
from rebe_core.models.served.backend import ServedModel
from rebe_core.store.classifiers import save_classifier
from tests import tiny
from tests.fileio.test_outputs import assert_replaces_only_its_own
from tests.processes import running, wait_for
from tests.servers.conftest import OPTIONS
from tests.servers.test_chat_api import CUE, EMOTIONS, chatting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ANSWERED = 6
TEXTS = [f"Letter {number} came." for number in range(ANSWERED + 2)]
LATE = TEXTS[ANSWERED]


def write_prompt(file, server=None, instruction="Name the emotion."):
    """Without a server, it passes for a prompt that was tested on a checkpoint."""
    prompt = Classifier(
        **dict.fromkeys(["revision", "system", "max_characters", "warning"]),
        **dict.fromkeys(["chat_head", "chat_tail", "ending"], ""),
        model="tiny",
        model_identity=server.identity if server else "tiny",
        server=server and server.server,
        dtype="float32",
        task="eec",
        selector="zero-shot",
        seed=0,
        labels=EMOTIONS,
        instruction=instruction,
        template=f'Sentence: "{{text}}"\n{CUE} {{label}}',
        separator="\n\n",
        examples=[],
        calibration="none",
        offsets=dict.fromkeys(EMOTIONS, 0.0),
        tested={},
    )
    save_classifier(prompt, file)
    return file


@pytest.fixture
def chat(proxy):
    return ServedModel(ModelConfig(name="tiny", endpoint=chatting(proxy)), wait_s=0)


@pytest.fixture
def prompt(chat, tmp_path):
    return write_prompt(tmp_path / "prompt.json", chat)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "labelled.csv"


def predict(prompt, out, texts=TEXTS, **options):
    return rebe_core.predict(prompt, pd.DataFrame({"text": texts}), out, progress=False, **options)


def asked(proxy):
    """The texts that were answered since the last call, sorted."""
    bodies = [str(seen.body) for seen in proxy.seen if seen.status == 200]
    proxy.seen.clear()
    return sorted(body.partition('Sentence: "')[2].partition('"')[0] for body in bodies if 'Sentence: "' in body)


def cut_off(proxy, prompt, out):
    """Run until the key is revoked at a late text."""
    usual = proxy.before
    proxy.before = lambda path, body: (401, {}) if LATE in str(body) else usual(path, body)
    with pytest.raises(UserError, match="401"):
        predict(prompt, out, concurrency=1)
    proxy.before = usual
    assert asked(proxy) == sorted(TEXTS[:ANSWERED])


def test_after_a_late_fault_only_missing_texts_are_asked_for(proxy, prompt, out, tmp_path):
    cut_off(proxy, prompt, out)
    (saved,) = out.parent.iterdir()
    assert (saved.stat().st_mode & 0o777, "Letter" in saved.read_text()) == (0o600, False)
    with saved.open("a") as file:
        file.write('{"key": "cut o')
    edited = ["A new one.", *TEXTS[:3], "A new one.", *TEXTS[4:][::-1]]
    predict(prompt, out, edited)
    assert asked(proxy) == sorted(["A new one.", *TEXTS[ANSWERED:]])
    assert {file.name for file in out.parent.iterdir()} == {"labelled.csv", ".labelled.csv.rebe"}
    predict(prompt, tmp_path / "whole.csv", edited)
    assert out.read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_another_prompt_takes_none_of_the_answers(proxy, chat, prompt, out):
    cut_off(proxy, prompt, out)
    predict(write_prompt(prompt, chat, "Say which."), out, TEXTS[:3])
    assert asked(proxy) == TEXTS[:3]


def test_answers_outlast_an_output_that_cannot_be_written_and_serve_only_their_model(proxy, server, out, tmp_path):
    prompt, there = write_prompt(tmp_path / "prompt.json"), out.with_name("copy.csv")
    proxy.after = lambda *_: out.parent.is_dir() and out.write_text("Someone's file turns up during the work.")
    with pytest.raises(UserError, match="--force"):
        predict(prompt, out, TEXTS[:3], endpoint=proxy.endpoint)
    out.unlink()
    there.with_name("copy.csv.progress").write_bytes(out.with_name("labelled.csv.progress").read_bytes())
    proxy.after = lambda *_: None
    proxy.seen.clear()
    predict(prompt, out, TEXTS[:3], endpoint=proxy.endpoint)
    assert not any("Letter" in str(seen.body) for seen in proxy.seen)

    other = write_gguf(tiny.save_model("llama", tmp_path / "other", seed=1), tmp_path / "tiny.gguf")
    with llama_server(other, *OPTIONS) as namesake:
        proxy.upstream = namesake.endpoint
        for file in (there, tmp_path / "fresh.csv"):
            predict(prompt, file, TEXTS[:3], endpoint=proxy.endpoint)
    first, resumed, fresh = (pd.read_csv(file).score_joy.tolist() for file in (out, there, tmp_path / "fresh.csv"))
    assert resumed == pytest.approx(fresh, abs=1e-3)
    assert resumed != pytest.approx(first, abs=1e-3)


@pytest.mark.slow
def test_a_killed_run_resumes(proxy, prompt, out, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    usual, killed, saved = proxy.before, threading.Event(), out.with_name("labelled.csv.progress")

    def stall(path, body):
        if LATE in str(body):
            killed.wait()
            return 401, {}
        return usual(path, body)

    proxy.before = stall
    command = [sys.executable, "-m", "rebe_core", "predict", prompt, tmp_path / "texts.txt", "--out", out]
    with running([*command, "--concurrency", "1"]) as process:
        wait_for(lambda: saved.is_file() and saved.read_text().count("\n") == ANSWERED, process)
    killed.set()
    proxy.before = usual
    assert asked(proxy) == sorted(TEXTS[:ANSWERED])
    assert None not in predict(prompt, out)
    assert asked(proxy) == TEXTS[ANSWERED:]


def test_it_replaces_only_its_own_files(rebe, prompt, tmp_path):
    (tmp_path / "texts.txt").write_text(TEXTS[0])
    command = ["predict", prompt, tmp_path / "texts.txt", "--out", tmp_path / "out.csv"]
    assert_replaces_only_its_own(rebe, command, tmp_path / "out.csv")
    (tmp_path / "out.csv.progress").write_text("My notes")
    assert (rebe(*command, "--force")[0], (tmp_path / "out.csv.progress").read_text()) == (2, "My notes")
