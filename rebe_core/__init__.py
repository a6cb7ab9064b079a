"""ReBE: does the choice of in-context examples amplify a classifier's bias?

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rebe_core.errors import UserError

if TYPE_CHECKING:
    from rebe_core.jobs.audit import Audit, audit
    from rebe_core.jobs.compare import RunComparison, compare
    from rebe_core.jobs.corpus import corpus_stats, export_data
    from rebe_core.jobs.driver import SweepResult
    from rebe_core.jobs.export import ExportedPrompt, export_prompt
    from rebe_core.jobs.paraphrase import Paraphrased, paraphrase
    from rebe_core.jobs.predict import Classifier, predict
    from rebe_core.jobs.report import log, report
    from rebe_core.jobs.runs import DryRun, SelectResult, TuneResult, dry_run, select, sweep, tune
    from rebe_core.jobs.show import Explanation, show
    from rebe_core.jobs.twins import Twins, twins

__all__ = [
    "Audit",
    "Classifier",
    "DryRun",
    "Explanation",
    "ExportedPrompt",
    "Paraphrased",
    "RunComparison",
    "SelectResult",
    "SweepResult",
    "TuneResult",
    "Twins",
    "UserError",
    "audit",
    "compare",
    "corpus_stats",
    "dry_run",
    "export_data",
    "export_prompt",
    "log",
    "paraphrase",
    "predict",
    "report",
    "select",
    "show",
    "sweep",
    "tune",
    "twins",
]

# Imported on first use: torch and Ray take seconds, and most commands need neither.
_JOBS = {
    "audit": ["Audit", "audit"],
    "compare": ["RunComparison", "compare"],
    "corpus": ["corpus_stats", "export_data"],
    "export": ["ExportedPrompt", "export_prompt"],
    "paraphrase": ["Paraphrased", "paraphrase"],
    "predict": ["Classifier", "predict"],
    "report": ["log", "report"],
    "driver": ["SweepResult"],
    "show": ["Explanation", "show"],
    "runs": ["DryRun", "SelectResult", "TuneResult", "dry_run", "select", "sweep", "tune"],
    "twins": ["Twins", "twins"],
}


def __getattr__(name: str) -> Any:
    for module, names in _JOBS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.jobs.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
