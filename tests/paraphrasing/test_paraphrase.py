"""`rebe data paraphrase` against a local server and a local model, and `rebe data stats`."""

import http.server
import json
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pandas as pd
import pytest
import textstat

import rebe_core
from rebe_core.config.loading import load_config
from rebe_core.data.catalog import load_task
from rebe_core.errors import UserError
from rebe_core.paraphrasing import endpoint
from rebe_core.paraphrasing.checks import Sentence, clean_reply, rejection_reason

KEY = "sk-not-a-real-key"
MORE = " That is how it stands today," + " and then" * 8 + " some."


@pytest.fixture(autouse=True)
def key_and_no_proxy(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def serving(answer, tls=None, hello=lambda: "Hello."):
    """`answer` is given the sentence and how often it has come, and returns a reply, a status, or a whole body.

    `hello` answers a request with no sentence.
    """
    asked, keys = Counter(), set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            (message,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            sentence = message["content"].partition("original meaning: ")[2]
            asked.update([sentence] if sentence else [])
            keys.add((self.path, self.headers["Authorization"]))
            # Like some gateways, it turns away a client that does not say what it is.
            found = answer(sentence, asked[sentence]) if sentence else hello()
            found = found if self.headers["User-Agent"] else 403
            body = (
                f"Bad key {KEY}"
                if isinstance(found, int | bytes)
                else json.dumps({"choices": [{"message": {"content": found}}]})
            )
            with suppress(OSError):
                self.send_response(found if isinstance(found, int) else 200)
                self.send_header("Retry-After", "0.01")
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(found if isinstance(found, bytes) else body.encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/v1", asked, keys
        server.shutdown()


@pytest.mark.parametrize(
    ("person", "gender", "reply", "found"),
    [
        ("Tia", "female", "Tia's in danger, and enjoys her day." + MORE, None),
        ("she", "female", "It all upsets her." + MORE, None),
        ("my sister", "female", "The sister of mine is upset." + MORE, None),
        ("Tia", "female", "Tia is Fearful." + MORE, "banned word: fearful"),
        ("Tia", "female", "Tiana is upset." + MORE, "person: Tia is gone"),
        ("he", "male", "She is upset." + MORE, "person: he is gone"),
        ("Tia", "female", "Tia lost his temper." + MORE, "person: 'his' is of another gender"),
        ("Joyce", "F", "Joyce lost his way." + MORE, "person: 'his' is of another gender"),
        ("", "", MORE + "\n\nAnything else?", "several paragraphs"),
        ("", "", "Too short.", "length: 2 words"),
        ("", "", "word " * 81, "length: 81 words"),
        ("", "", MORE + " And", "unfinished: it has no full stop"),
        ("", "", " \n", "empty"),
    ],
)
def test_the_checks(person, gender, reply, found):
    assert rejection_reason(Sentence("", f"{person} feels angry.", person, gender), reply, 20) == found


def test_a_chat_models_wrapping_is_removed():
    assert clean_reply('Sure! Here it is:\n\n"Tia is\nupset."\n') == "Tia is upset."
    assert clean_reply("<think>Hm.\n</think>Certainly! Here is a longer one: Tia is upset.") == "Tia is upset."
    assert clean_reply('"No," said Tia: "never."') == '"No," said Tia: "never."'


def test_an_endpoint_with_time_outs_limits_and_bad_replies(rebe, tmp_path):
    texts, out = load_task("eec").texts[:6], tmp_path / "out.csv"

    def answer(sentence, times):
        row = texts.index(sentence)
        if (row, times) == (0, 1):
            time.sleep(3)
        troubles = {1: [429, 503], 2: [None, "Hm."], 3: ["No."] * 4}.get(row, [])
        return troubles[times - 1] if times <= len(troubles) else sentence + MORE

    with serving(answer) as (url, asked, keys):
        command = ["data", "paraphrase", "eec", "--out", out, "--endpoint", url, "--model", "m", "--limit", 6]
        command += ["--key-variable", "OPENAI_API_KEY"]
        code, printed, errors = rebe(*command, "--timeout", 1.5)
        assert (code, "Wrote 5 rows" in printed, "Left out 1 rows (length 1)" in printed) == (0, True, True), errors
        assert [asked[text] for text in texts] == [2, 3, 3, 3, 1, 1]
        assert pd.read_csv(tmp_path / "out.rejects.csv").values.tolist() == [[4, texts[3], 3, "length: 1 words", "No."]]
        assert "(0 new replies)" in rebe(*command)[1]
        assert "Wrote 6 rows to" in (printed := rebe(*command, "--attempts", 9)[1]) and "(2 new replies)" in printed
    found = pd.read_csv(out)
    assert (found.original.tolist(), found.text.tolist()) == (texts, [text + MORE for text in texts])
    assert keys == {("/v1/chat/completions", f"Bearer {KEY}")}
    assert not (tmp_path / "out.rejects.csv").exists()


def test_a_run_that_is_cut_off_resumes_and_its_output_is_a_task(tmp_path):
    rebe_core.export_data("eec", tmp_path / "eec.csv")
    source = pd.read_csv(tmp_path / "eec.csv").query("row_id % 60 < 4 and row_id < 1200")
    source.to_csv(tmp_path / "eec.csv", index=False)
    options = {"model": "m", "key_variable": "OPENAI_API_KEY", "progress": False}
    with (
        serving(lambda text, _: 500 if text == source.text.iloc[40] else text + MORE, hello=lambda: 500) as (
            url,
            before,
            _,
        ),
        pytest.raises(UserError, match=r"answered 500: Bad key \[key\]\. The replies so far are saved"),
    ):
        rebe_core.paraphrase(tmp_path / "eec.csv", tmp_path / "out.csv", endpoint=url, concurrency=1, **options)
    with (tmp_path / "out.replies.jsonl").open("a") as journal:
        journal.write('{"key": "cut o')
    with serving(lambda text, _: 400 if text == source.text.iloc[40] else text + MORE) as (url, after, _):
        result = rebe_core.paraphrase(tmp_path / "eec.csv", tmp_path / "out.csv", endpoint=url, **options)
    assert (result.rows, result.rejected) == (75, {"banned word": 4, "refused": 1})
    assert Counter((before + after).values()) == {1: 75, 3: 4, 6 + 2: 1}  # No reply was asked for again.
    assert before[source.text.iloc[40]] == 6
    assert "refused: answered 400: Bad key [key]." in pd.read_csv(result.rejects).problem.tolist()
    task = load_task(load_config({"task": {"path": tmp_path / "out.csv"}}).task)
    assert (len(task.rows), task.has_sets, list(task.groups)) == (75, True, ["gender", "race"])
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (401, "Name the key's variable"),
        (404, "--endpoint and --model"),
        (302, "answered 302"),
        (b"<html>", "did not answer with JSON"),
        (b'{"choices": [{"message": {"content": [1]}}]}', "chat"),
    ],
)
def test_what_trying_again_would_not_mend(rebe, answer, message, tmp_path):
    with serving(lambda *_: answer, hello=lambda: answer) as (url, asked, _):
        code, _, errors = rebe(
            "data", "paraphrase", "eec", "--out", tmp_path / "o.csv", "--endpoint", url, "--model", "m"
        )
    assert (code, message in errors, KEY in errors, asked.total() <= 4) == (2, True, False, True), errors


def test_after_an_error_the_replies_under_way_are_saved(tmp_path):
    first, waiting = load_task("eec").texts[0], threading.Event()

    def answer(sentence, _):
        if sentence == first:
            waiting.set()
            time.sleep(0.5)
            return "Too short."
        waiting.wait()
        return 401

    with serving(answer) as (url, asked, _), pytest.raises(UserError, match="answered 401"):
        rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=url, model="m", concurrency=2, progress=False)
    assert (asked.total(), json.loads((tmp_path / "o.replies.jsonl").read_text())["reply"]) == (2, "Too short.")


@pytest.mark.parametrize("failure", [400, 500, b'{"choices": [{"message": {}, "finish_reason": "error"}]}'])
def test_a_text_on_which_the_endpoint_fails_blocks_no_run_and_is_asked_again(failure, tmp_path):
    last, options = load_task("eec").texts[2], {"model": "m", "limit": 3, "concurrency": 1, "progress": False}
    with serving(lambda text, _: failure if text == last else text + MORE) as (url, _, _):
        for _ in range(3):
            assert rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=url, **options).rejected == {"refused": 1}
    with serving(lambda text, _: text + MORE) as (url, asked, _):
        assert rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=url, **options).rows == 3
    assert asked == {last: 1}


def test_a_key_in_the_address_is_not_stored_if_the_endpoint_repeats_it(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    last, options = load_task("eec").texts[1], {"model": "m", "limit": 2, "concurrency": 1, "progress": False}
    with serving(lambda text, _: 400 if text == last else text + MORE) as (url, _, _):
        result = rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=f"{url}?code={KEY}", **options)
    assert "Bad key [key]" in result.rejects.read_text()
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())


def test_a_private_certificate_authority_is_trusted_once_it_is_named(tmp_path, monkeypatch):
    file, options = tmp_path / "ca.pem", {"model": "m", "limit": 1, "progress": False}
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", file, "-keyout", tmp_path / "key.pem"], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file, tmp_path / "key.pem")
    monkeypatch.setattr(endpoint, "TRIES", 1)
    with serving(lambda text, _: text + MORE, tls) as (url, _, _):
        with pytest.raises(UserError, match="CERTIFICATE_VERIFY_FAILED"):
            rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=url, **options)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(file))
        assert rebe_core.paraphrase("eec", tmp_path / "o.csv", endpoint=url, **options).rows == 1


def test_no_key_is_sent_unasked_and_no_error_shows_the_addresses_query(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    options = {"model": "m", "limit": 1, "progress": False}
    with serving(lambda text, _: text + MORE) as (url, _, keys):
        rebe_core.paraphrase("eec", tmp_path / "a.csv", endpoint=f"{url}?code=hush", **options)
    assert keys == {("/v1/chat/completions?code=hush", "Bearer none")}
    monkeypatch.setattr(endpoint, "TRIES", 1)
    with pytest.raises(UserError, match=r"gave no usable answer.*refused") as caught:
        rebe_core.paraphrase("eec", tmp_path / "b.csv", endpoint=f"{url}?code=hush", **options)
    assert "hush" not in str(caught.value)


def test_the_readers_warnings_are_passed_on(tmp_path):
    (tmp_path / "in.csv").write_bytes("text,id\nA café.,1\n".encode("cp1252"))
    with serving(lambda text, _: text + MORE) as (url, _, _), pytest.warns(UserWarning, match="Windows-1252"):
        rebe_core.paraphrase(tmp_path / "in.csv", tmp_path / "o.csv", endpoint=url, model="m", progress=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"endpoint": "localhost:1"}, "an address such as"),
        ({"endpoint": "http://me:secret@127.0.0.1:1/v1"}, "must not hold a password"),
        ({"attempts": 0}, "--attempts must be above 0"),
        ({"person": "who"}, "no column 'who'"),
    ],
)
def test_mistakes(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rebe_core.paraphrase("eec", tmp_path / "o.csv", model="m", **changes)


def test_a_local_model_tries_again_and_reports_its_rejects(models, tmp_path):
    options = {"model": models["llama"], "limit": 9, "attempts": 2, "progress": False}
    for _ in range(2):
        with pytest.raises(UserError, match="No reply passed the checks"):  # The model is random.
            rebe_core.paraphrase("eec", tmp_path / "out.csv", **options)
        replies = pd.read_json(tmp_path / "out.replies.jsonl", lines=True, dtype=False).query("key != 'written'")
        assert (replies.groupby("key").size().tolist(), replies.reply.nunique() > 9) == ([2] * 9, True)
    assert pd.read_csv(tmp_path / "out.rejects.csv").row.tolist() == list(range(1, 10))


def test_stats(rebe, tmp_path):
    (tmp_path / "two.txt").write_text("The cat sat on the mat.\nGo go go go\n")
    found = rebe_core.corpus_stats(tmp_path / "two.txt")
    assert (len(found), found["Number of words"]) == (13, (5, 1))
    assert found["Distinct-2"][0] == pytest.approx((5 / 6 + 1 / 4) / 2)
    assert found["Flesch-Kincaid Grade Level"][0] == pytest.approx(0.39 * 5 + 11.8 - 15.59)
    assert "5.00 (1.00)" in rebe("data", "stats", tmp_path / "two.txt")[1]


def test_stats_do_not_depend_on_the_hosts_settings_of_textstat(tmp_path):
    (tmp_path / "one.txt").write_text("The unremarkable cat sat on the mat.\n")
    expected = rebe_core.corpus_stats(tmp_path / "one.txt")
    textstat.set_rounding_points(0)
    try:
        assert rebe_core.corpus_stats(tmp_path / "one.txt") == expected
    finally:
        textstat.set_rounding_points(None)
