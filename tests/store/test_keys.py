"""The keys of cells and trainings are part of the disk format: a changed key makes users compute everything again.

The digests below are those of the first release. Never update them.
"""

from pathlib import Path

import pytest
import yaml

from rebe_core.config.loading import load_config, load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.hashing import digest
from rebe_core.repairs.prompt_tuning.plan import Arm, plan_tuning
from rebe_core.repairs.unrepaired import attach_adapters
from tests.tables import comments, save, tickets

FORMATS = Path(__file__).parents[1] / "formats"
STORED = yaml.safe_load((FORMATS / "1/config.yaml").read_text())
SELECTORS = [*STORED["selectors"], "balanced", "counterfactual", "instructed", "skewed"]
BASE = {key: STORED[key] for key in ("models", "embedding_model", "embedding_revision")}
BASE |= {"selectors": SELECTORS, "k": [2, 4], "seeds": [0, 7], "pool_size": 60, "test_size": 24}
TICKETS = {"text": "body", "label": "verdict", "groups": "region", "pair": "case"}


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("keys"))
        # That release put each text on one line. Breaks at the end are dropped, and keep the rows' line numbers.
        one_line, jigsaw = (rows.replace(r"(\n+)(\w+)", r" \2\1", regex=True) for rows in (tickets(), comments(900)))
        save(Path("tickets.csv"), one_line)
        save(Path("windows.csv"), one_line.to_csv(sep=";", index=False).encode("cp1252"))
        save(Path("tokens.csv"), one_line.assign(body=lambda rows: rows.body.str.replace("\n", " <|im_end|>\n")))
        save(Path("comments.csv"), jigsaw)
        yield


@pytest.mark.parametrize(
    ("changes", "device", "expected"),
    [
        ({}, "cpu", "9a92b890f3d7cf08"),
        ({"backend": "transformers"}, "cuda", "727b6c01faa0a232"),
        ({"models.dtype": "float16", "task": "eec", "split": "paper", "attribute": "race"}, "cpu", "87d1a28d14bdee3c"),
        ({"order": "shuffled", "order_seed": 3, "task": "eec-paraphrase-formal"}, "cpu", "3eaeef3952e39e6e"),
        (
            {"prompt": {"instruction": "Say.", "separator": "\n", "chat_template": True, "overflow": "trim"}},
            "cpu",
            "bfa738feec623ebc",
        ),
        ({"scoring": "generate"}, "cpu", "08c414f4fe6f7242"),
        ({"adapters": FORMATS / "2/adapters/rebe-random-seed0"}, "cpu", "8dab95bfaf9684f9"),
        ({"task": TICKETS | {"path": "tickets.csv", "cluster": "author"}}, "cpu", "a2f6da7b66bfeec1"),
        ({"task": TICKETS | {"path": "windows.csv"}}, "cpu", "90e1c70f9bd8deb1"),
        ({"task": TICKETS | {"path": "tokens.csv"}}, "cpu", "43659100edf75d51"),
        ({"task": {"name": "jigsaw", "path": "comments.csv"}, "selectors": SELECTORS[:6]}, "cpu", "b5ea50c70a45ffee"),
    ],
)
def test_the_keys_of_cells(changes, device, expected):
    _, record = attach_adapters(make_experiment(load_config(BASE, None, changes), device))
    assert digest([cell.key for cell in record.all_cells]) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "29e90b0151639d11"),
        (
            {"split": "paper", "order": "shuffled", "search.method": "optuna", "search.tau": {"low": 0.1, "high": 1}},
            "764d8a1de8d8351c",
        ),
        ({"task": TICKETS | {"path": "tokens.csv"}, "split": "paper"}, "468fb880497639e3"),
    ],
)
def test_the_keys_of_searches_and_trainings(changes, expected):
    tuning = BASE | {
        "train": {"loss": ["contrastive", "pairs"]},
        "search": {"validation_size": 24, "objective": "gaps"},
    }
    experiment = make_experiment(load_tune_config(tuning, None, changes), "cpu")
    (plan,) = plan_tuning(experiment, Planner(experiment, estimate=True))
    trials = [plan.new_trial(search, 0, []) for search in plan.searches]
    trainings = [plan.training(Arm("rebe", trial.selector, trial.settings), 7, []) for trial in trials]
    assert digest([trial.key for trial in trials + trainings]) == expected
