"""From finished trainings to adapter folders, and to the cells that test them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from rebe_core.debias.adapter import Adapter, Card, weights_digest
from rebe_core.debias.trial import ADAPTER_NAMES, Search, Trial, shortfall
from rebe_core.models.checkpoint import identity
from rebe_core.planning.specs import training_set_id
from rebe_core.planning.tuning import Arm, TuningPlan
from rebe_core.prompts.budget import Layout
from rebe_core.selection.selectors import PER_QUERY
from rebe_core.store.folder import ADAPTERS
from rebe_core.store.record import Cell, Tuned
from rebe_core.store.trials import TrialStore
from rebe_core.wording import slugs

FOR_COMPARISON = "It was made for a comparison. Its settings were not chosen or checked on the validation rows."


@dataclass
class Shipment:
    earlier: Sequence[Cell]
    """Those of the folder's last run. An adapter keeps its path when another model joins."""
    adapters: dict[str, Adapter] = field(default_factory=dict)
    """By their path in the run folder."""
    cells: list[Cell] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    """Those of the searches, and the further trainings, each once."""

    def add(
        self,
        plan: TuningPlan,
        searches: Sequence[Search],
        trained: Mapping[Arm, Sequence[Trial]],
        trial_store: TrialStore,
    ) -> None:
        """One model's part. An arm that lacks a seed is left out: its other seeds would flatter it."""
        experiment, config, subject = plan.experiment, plan.config, plan.subject
        self.searches += searches
        everything = chain(*(search.trials for search in searches), *trained.values())
        self.trials += {trial.key: trial for trial in everything}.values()
        titles = [one.title for one in experiment.subjects]
        prefix = f"{slugs(titles)[subject.title]}." if len(titles) > 1 else ""
        model_identity = identity(subject.checkpoint.location)
        tuned: list[Cell] = []
        before = (cell.tuned.path for cell in self.earlier if cell.tuned and cell.model == subject.title)
        if any(path.startswith(f"{ADAPTERS}/{name}-") for path in before for name in ADAPTER_NAMES.values()):
            prefix = ""
        for arm, trials in trained.items():
            if broken := next((trial for trial in trials if trial.status != "finished"), None):
                self.warnings.append(
                    f"{subject.title}: {arm.selector} + {arm.name} is left out, since its training for seed "
                    f"{broken.seed} {broken.status}: {broken.problem}."
                )
                continue
            search = next(one for one in searches if (one.selector, one.loss) == (arm.selector, arm.settings.loss))
            for trial in trials:
                virtual = trial_store.state(trial.key)["virtual"]
                warning = shortfall(search) if arm.name == search.adapter else FOR_COMPARISON
                card = _card(plan, arm, trial, weights_digest(virtual), model_identity, warning)
                path = f"{ADAPTERS}/{prefix}{arm.name}-{arm.selector}-seed{trial.seed}"
                self.adapters[path] = Adapter(card, virtual)
                use = Tuned(
                    path=path,
                    weights=card.weights,
                    n_virtual=len(virtual),
                    attribute=experiment.attribute,
                    order_seed=arm.order_seed,
                    loss=arm.settings.loss,
                    control=arm.control,
                )
                tuned.append(
                    experiment.cell(subject, arm.selector, arm.settings.k, trial.seed).with_adapter(arm.name, use)
                )

        for selector in config.selectors:
            ks = {cell.k for cell in tuned if cell.selector == selector} or config.ks(selector, config.k)
            for k in sorted(ks):
                self.cells += [experiment.cell(subject, selector, k, seed) for seed in config.seeds]
                self.cells += [cell for cell in tuned if (cell.selector, cell.k) == (selector, k)]


def _card(plan: TuningPlan, arm: Arm, trial: Trial, weights: str, model_identity: str, warning: str | None) -> Card:
    experiment, training_set, where = (
        plan.experiment,
        plan.training_sets[training_set_id(trial)],
        plan.subject.checkpoint.location,
    )
    embedding = experiment.embedding if arm.selector in PER_QUERY else None
    return Card(
        weights=weights,
        model=where.source,
        revision=where.commit,
        model_identity=model_identity,
        dtype=plan.subject.record.dtype,
        task=experiment.task.name,
        split=plan.config.split,
        attribute=experiment.attribute,
        labels=list(experiment.task.labels),
        prompt=training_set.form,
        selector=arm.selector,
        seed=trial.seed,
        layout=Layout.of(plan.config).shuffled_by(arm.order_seed),
        settings=arm.settings,
        examples=[training_set.rows[row] for row in (training_set.pool if trial.examples is None else trial.examples)],
        embedding_model=embedding.source if embedding else None,
        embedding_revision=embedding.commit if embedding else None,
        embedding_identity=identity(embedding) if embedding else None,
        trained_on=sorted(set(experiment.task.column("combination")[training_set.pool])),
        max_characters=experiment.task.origin.max_characters if experiment.task.origin else None,
        warning=warning,
    )
