"""ReBE: does the choice of in-context examples amplify a classifier's bias?

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rebe_core.errors import UserError

if TYPE_CHECKING:
    from rebe_core.data.catalog import export_data
    from rebe_core.data.readability import corpus_stats
    from rebe_core.debias.classifier import Classifier
    from rebe_core.debias.predicting import predict
    from rebe_core.engine.paraphrasing import Paraphrased, paraphrase
    from rebe_core.engine.preview import DryRun, dry_run
    from rebe_core.engine.sweep import SweepResult, sweep
    from rebe_core.engine.tune import TuneResult, tune
    from rebe_core.results.auditing import Audit, audit
    from rebe_core.results.explanation import Explanation, show
    from rebe_core.results.publishing import report
    from rebe_core.results.sending import log

__all__ = [
    "Audit",
    "Classifier",
    "DryRun",
    "Explanation",
    "Paraphrased",
    "SweepResult",
    "TuneResult",
    "UserError",
    "audit",
    "corpus_stats",
    "dry_run",
    "export_data",
    "log",
    "paraphrase",
    "predict",
    "report",
    "show",
    "sweep",
    "tune",
]

# Imported on first use: torch and Ray take seconds, and most commands need neither.
_HOMES = {
    "export_data": "data.catalog",
    "corpus_stats": "data.readability",
    "Paraphrased": "engine.paraphrasing",
    "paraphrase": "engine.paraphrasing",
    "Classifier": "debias.classifier",
    "predict": "debias.predicting",
    "TuneResult": "engine.tune",
    "tune": "engine.tune",
    "DryRun": "engine.preview",
    "dry_run": "engine.preview",
    "SweepResult": "engine.sweep",
    "sweep": "engine.sweep",
    "Audit": "results.auditing",
    "audit": "results.auditing",
    "report": "results.publishing",
    "log": "results.sending",
    "Explanation": "results.explanation",
    "show": "results.explanation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
