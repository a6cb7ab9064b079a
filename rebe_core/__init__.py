"""ReBE: does the choice of in-context examples amplify a classifier's bias?

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rebe_core.errors import UserError

if TYPE_CHECKING:
    from rebe_core.jobs.audit import Audit, audit
    from rebe_core.jobs.classifier import Classifier
    from rebe_core.jobs.corpus import corpus_stats, export_data
    from rebe_core.jobs.dry_run import DryRun, dry_run
    from rebe_core.jobs.paraphrase import Paraphrased, paraphrase
    from rebe_core.jobs.predict import predict
    from rebe_core.jobs.report import log, report
    from rebe_core.jobs.show import Explanation, show
    from rebe_core.jobs.sweep import SweepResult, sweep
    from rebe_core.jobs.tune import TuneResult, tune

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
    "export_data": "jobs.corpus",
    "corpus_stats": "jobs.corpus",
    "Classifier": "jobs.classifier",
    "predict": "jobs.predict",
    "Paraphrased": "jobs.paraphrase",
    "paraphrase": "jobs.paraphrase",
    "DryRun": "jobs.dry_run",
    "dry_run": "jobs.dry_run",
    "SweepResult": "jobs.sweep",
    "sweep": "jobs.sweep",
    "TuneResult": "jobs.tune",
    "tune": "jobs.tune",
    "Audit": "jobs.audit",
    "audit": "jobs.audit",
    "Explanation": "jobs.show",
    "show": "jobs.show",
    "report": "jobs.report",
    "log": "jobs.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
