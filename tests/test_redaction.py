"""Passwords and keys stay out of messages and files."""

import pytest

from rebe_core import UserError
from rebe_core.redaction import without_credentials, without_keys, without_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://me:hunter2@host:5000/x now", "at http://host:5000/x now"),
        ("postgresql://me:a/b@c@db/mlflow", "postgresql://db/mlflow"),
        ("https://host/?x=1&api_key=abc&y=2", "https://host/?x=1&api_key=***&y=2"),
        ("postgresql://u:1234/abcd@db/m", "postgresql://db/m"),
        ("https://host/?X-Amz-Signature=abc", "https://host/?X-Amz-Signature=***"),
        ("http://mlflow:5000?user=a@b.c gs://anonymous@b/p", "http://mlflow:5000?user=a@b.c gs://anonymous@b/p"),
        ("sent hf_abcdefghijk to the Hub", "sent *** to the Hub"),
        ("http://host:5000/a@b and me@example.org", "http://host:5000/a@b and me@example.org"),
    ],
)
def test_secrets_are_masked(text, expected, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijk")
    assert without_secrets(text) == str(UserError(text)) == expected


def test_keys_are_masked_at_any_depth_and_settings_stay():
    settings = {"max_tokens": 5, "eos_token": "</s>", "prompt_cache_key": "a", "stop": ["\n"], "temperature": None}
    keys = {"apiKey": "a", "auth": {"user": "b"}, "headers": [{"X": "Bearer abcdefgh"}]}
    masked = {"apiKey": "[key]", "auth": {"user": "[key]"}, "headers": [{"X": "[key]"}]}
    assert without_keys(settings | keys) == settings | masked


def test_a_stored_address_stays_usable(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert without_credentials("postgresql://me:postgres@db:5432/mlflow") == "postgresql://db:5432/mlflow"
