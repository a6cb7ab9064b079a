"""ReBE, from a config to adapters that were chosen on validation rows and tested on others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.analysis.tables import trial_rows
from rebe_core.config.loading import ConfigSource, load_tune_config
from rebe_core.debias.adapter import load_adapter
from rebe_core.debias.trial import Trial
from rebe_core.engine.cluster import Cluster
from rebe_core.engine.tuning_runs import TuningRuns
from rebe_core.errors import UserError
from rebe_core.jobs.sweep import SweepResult, measure
from rebe_core.planning.experiment import make_experiment
from rebe_core.planning.export import Shipment
from rebe_core.planning.planner import Planner
from rebe_core.planning.resources import choose_device
from rebe_core.planning.tuning import plan_tuning
from rebe_core.progress import Progress
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder


@dataclass(frozen=True, kw_only=True)
class TuneResult(SweepResult):
    trials: pa.Table
    """trials.csv: a row for each trial of each search."""
    adapters: list[Path]
    """The acceptable choices come first, then all others."""
    steps_trained: int
    """By this call. The others were stored already."""


def tune(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> TuneResult:
    """Search, train and test adapters, or finish that work in `out`. The arguments are those of `sweep`."""
    settings = load_tune_config(config, preset, overrides)
    folder = RunFolder.at(output_folder(out, config, preset, tuning=True))
    trial_store = folder.trial_store()

    with Cluster(settings.resources.address) as cluster, Progress(progress) as bar:
        bar.stage("Checking the models")
        nodes = cluster.nodes(settings.device, settings.resources.gpu)
        experiment = make_experiment(settings, choose_device(settings.device, nodes, settings.resources.gpu))
        tracker = Tracker(
            experiment.resolved_config(), folder, tuning=[experiment.causes(one) for one in experiment.subjects]
        )
        bar.stage("Choosing examples")
        runs = [
            TuningRuns(
                plan=plan, cluster=cluster, nodes=nodes, trial_store=trial_store, log_trial=tracker.try_to_log, bar=bar
            )
            for plan in plan_tuning(experiment, Planner(experiment))
        ]
        with folder.locked():
            for run in runs:
                run.check()
            if warning := tracker.check():
                bar.say(warning)
            if (previous := folder.previous_record()) and not previous.searches:
                bar.say(f"{folder} holds a sweep. Its predictions are kept, but this will replace its report.")
            folder.begin_tuning(experiment.resolved_config())
            bar.say(f"Checkpoints go to {folder}")
            shipment = Shipment(previous.cells if previous else [])
            for run in runs:
                shipment.add(run.plan, *run.search_and_train(), trial_store)
            if not shipment.adapters:
                tracker.try_to_end_as_failed()
                raise UserError(_why_nothing(shipment.trials))

            folder.store_adapters({path: adapter.files() for path, adapter in shipment.adapters.items()})
            reloaded = (load_adapter(folder.path / path) for path in shipment.adapters)
            experiment = replace(experiment, virtual={adapter.card.weights: adapter.virtual for adapter in reloaded})
            record = experiment.record(shipment.cells, shipment.warnings)
            record.searches = shipment.searches
            record.trainings = [trial.key for trial in shipment.trials if trial.number is None]
            result = measure(experiment, record, folder, cluster, nodes, tracker, bar, shipment.trials)

    result.notes[:0] = [f"{file.name} was damaged, and is trained again." for file in trial_store.damaged]
    return TuneResult(
        **vars(result),
        trials=pa.Table.from_pylist(trial_rows(shipment.searches)),
        adapters=[
            folder.path / path
            for path in sorted(shipment.adapters, key=lambda one: bool(shipment.adapters[one].card.warning))
        ],
        steps_trained=sum(run.steps_trained for run in runs),
    )


def _why_nothing(trials: list[Trial]) -> str:
    broken = next(trial for trial in reversed(trials) if trial.problem)
    advice = "Lower search.learning_rate." if broken.status == "diverged" else "Run it again."
    return f"No adapter could be trained. For one, {broken} {broken.status}: {broken.problem}. {advice}"
