"""A served run and its prompt.json, as commit 2071e32 stored them for the stand-in chat API."""

import pandas as pd
import pytest

import rebe_core
from tests.formats import assert_predicts, resume, unpack
from tests.servers.test_chat_api import chatting


@pytest.mark.filterwarnings("ignore:The prompt")
def test_a_served_run_resumes_and_its_prompt_predicts_what_it_stored(proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path))
    endpoint = chatting(proxy)
    resume(rebe_core.sweep, "served", {"models.endpoint": endpoint})
    classifier = rebe_core.Classifier("served/prompt.json", endpoint=endpoint)
    assert_predicts(classifier, pd.read_parquet("served/predictions"))
