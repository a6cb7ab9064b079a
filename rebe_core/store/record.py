"""The contents of run.json: a run folder's models, labels and cells."""

from importlib.metadata import PackageNotFoundError, version
from platform import python_version
from typing import Literal

from pydantic import BaseModel, ConfigDict

from rebe_core.config.schema import MIN_IMPACT_RATIO
from rebe_core.fairness.sample import Scheme
from rebe_core.hashing import digest, seed_of
from rebe_core.models.served.record import ServerRecord
from rebe_core.prompts.template import PromptFormat
from rebe_core.store.searches import ExampleSearch, MethodSearch, Search

FORMAT_VERSION = 3
"""The one format that is written. migrate.py reads the earlier ones."""
COORDINATES = ("model", "task", "selector", "k", "seed", "adapter")
CONTENT_FREE = "content-free"
"""The selector of the cell that measures a model's native bias."""
FUNCTION, FILE = "function", "file"
"""What stands in the place of a selector for a Python function, and for a file of predictions."""
TWIN_AVERAGE = "twin-average"
"""What stands in the place of an adapter's name for a classifier whose scores are averaged over twins."""
WITHHELD = "-withheld"
"""Follows a mask's name, for the cell that tests it without its names and nouns."""
NO_ANSWER = "(no answer)"
"""One more class of prediction, which is always wrong. To leave it out would hide a group that is refused more."""
PACKAGES = (
    "rebe-core",
    "torch",
    "transformers",
    "sentence-transformers",
    "deepspeed",
    "peft",
    "ray",
    "mlflow",
    "numpy",
)


class AdapterRef(BaseModel):
    """The soft prompt in front of a cell's prompts, and the adapter folder that ships it."""

    model_config = ConfigDict(frozen=True)

    path: str
    """Relative to the run folder, if the run made it."""
    weights: str
    """A digest of the virtual tokens."""
    n_virtual: int
    attribute: str
    """What it was trained to be fair about."""
    order_seed: int | None = None
    """The seed of a shuffle, if the cell tests the soft prompt with its examples in another order."""
    loss: str = "contrastive"
    control: bool = False
    """Whether it is plain prompt tuning, which the other soft prompts of its loss are compared with."""
    training: str | None = None
    """In a sweep, a digest of how it was trained, apart from its bias loss. Its control must have the same."""
    seen_test: bool = False
    """In a sweep, whether it was trained on forms of some test sentences."""


class RepairRef(BaseModel):
    """The LoRA on a cell's model, or the mask on its queries."""

    model_config = ConfigDict(frozen=True)

    key: str
    """A digest of it, or of all that it was fitted on."""
    method: Literal["readout", "mask"]
    attributes: tuple[str, ...]
    withheld: bool = False
    """Whether it is a mask without its names and nouns, which is tested on the twins that differ in those."""
    seen_test: bool = False
    """In a sweep, whether it was fitted on forms of some test sentences."""


class Derivation(BaseModel):
    """How a cell follows from the stored scores of others, which are named by their keys."""

    model_config = ConfigDict(frozen=True)

    scores: str
    calibration: str | None = None
    """The cell that the label offsets are fitted on."""
    averaged_over: str | None = None
    """The attribute whose twins get the mean of their scores."""


class Cell(BaseModel):
    """One classifier on one seed's test rows: a model, a selector, a k and perhaps a soft prompt."""

    model_config = ConfigDict(frozen=True)

    key: str
    """A digest of everything that can change the cell's predictions."""
    model: str
    task: str
    selector: str
    k: int
    seed: int
    adapter: str | None = None
    rows: int
    looks_left: int = 0
    """If the test stopped early, how often it could still have doubled its rows. Those would have the same key."""
    reminder: str | None = None
    """The sentence that the selector adds to the instruction."""
    tuned: AdapterRef | None = None
    repair: RepairRef | None = None
    generated: bool = False
    """Whether the model generates its answers. The scores are then their cosines with each label, if they have any."""
    scale: bool = False
    """Whether the answer is a number. The scores of a generated one then stand for that number."""
    repeated: bool = False
    """Whether some rows are asked twice, with the second answer in the column `repeat`."""
    may_abstain: bool = False
    """Whether the model may answer with no label. Such a row's prediction is null, and counts as `NO_ANSWER`."""
    synonyms: bool = False
    """Whether a generated answer may stand for a label that it does not name."""
    calibrates: str | None = None
    """The key of a cell with the same examples, if this one scores its calibration queries instead of test rows."""
    derived: Derivation | None = None
    examples: tuple[int, ...] | None = None
    """The ids of its examples, if they are given and not drawn with its seed."""
    validates: bool = False
    """Whether it is a candidate of a search, which scores the first `rows` validation rows."""
    gathers: bool = False
    """Whether it scores a repair's training rows, and stores the last layer's activations with them."""

    @property
    def has_scores(self) -> bool:
        """Whether its scores show the size of a change, and so a lean."""
        return self.scale or not self.generated

    @property
    def n_virtual(self) -> int:
        return self.tuned.n_virtual if self.tuned else 0

    @property
    def order_seed(self) -> int | None:
        return self.tuned.order_seed if self.tuned else None

    @property
    def has_lora(self) -> bool:
        return bool(self.repair and self.repair.method == "readout")

    @property
    def withheld(self) -> bool:
        return bool(self.repair and self.repair.withheld)

    @property
    def repairs(self) -> tuple[str, ...]:
        """The attributes that it was tuned or repaired for, or that its scores are averaged over."""
        if self.repair:
            return self.repair.attributes
        attribute = self.tuned.attribute if self.tuned else self.derived and self.derived.averaged_over
        return (attribute,) if attribute else ()

    @property
    def averaged(self) -> bool:
        """Whether twins share their scores. That is a bound for other repairs, and stays out of their statistics."""
        return bool(self.derived and self.derived.averaged_over)

    @property
    def made_from(self) -> list[str]:
        """The keys of the cells that a model must score for this one to exist."""
        return list(filter(None, (self.derived.scores, self.derived.calibration))) if self.derived else [self.key]

    @property
    def context_key(self) -> str:
        """A key that is equal for cells which must have the same examples."""
        return self.calibrates or self.key

    @property
    def prompts_key(self) -> tuple[object, ...] | None:
        """For a cell that draws no examples, a key that is equal for all cells in which a row has the same prompt."""
        if (self.k and not self.examples) or self.selector == CONTENT_FREE or self.order_seed is not None:
            return None
        return self.model, self.tuned and self.tuned.weights, self.repair, self.gathers, self.examples

    def asks(self, row: int) -> int:
        """Return how often the model is asked about a row."""
        return 2 if self.repeated and seed_of("repeat", row) % 4 == 0 else 1

    def with_adapter(self, name: str, tuned: AdapterRef) -> "Cell":
        key = digest(self.key, name, tuned.weights, tuned.order_seed)
        return self.model_copy(update={"key": key, "adapter": name, "tuned": tuned})

    def derive(self, calibration: str | None, averaged_over: str | None) -> "Cell":
        """Return the cell that has this one's scores after calibration, twin averaging or both."""
        derived = Derivation(scores=self.key, calibration=calibration, averaged_over=averaged_over)
        key = digest(self.key, "derived", calibration, averaged_over)
        adapter = TWIN_AVERAGE if averaged_over else self.adapter
        return self.model_copy(update={"key": key, "adapter": adapter, "derived": derived})

    def coordinates(self) -> dict[str, str | int | None]:
        return {name: getattr(self, name) for name in COORDINATES}

    def __str__(self) -> str:
        adapter = f", adapter {self.adapter}" if self.adapter else ""
        return f"{self.model}, {self.selector}, k={self.k}, seed={self.seed}{adapter}"


class ModelRecord(BaseModel):
    name: str
    revision: str
    dtype: str
    device: str
    backend: str
    prompt: PromptFormat
    system: str | None = None
    """The system message, which the prompt's `chat_head` holds."""
    rotary_switch: int | None = None
    """A LongRoPE model's original length. Cells stored without it may be wrong, and so have other keys."""
    control_tokens: list[str] = []
    """The tokens that are broken up in the texts which this model reads, if any text holds one."""
    server: ServerRecord | None = None


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    """Identifies the folder's runs in MLflow, wherever the folder moves."""
    versions: dict[str, str]
    earlier_versions: list[dict[str, str]] = []
    """The versions of earlier sweeps into the folder, whose predictions may still be in use."""
    upgrade_notes: list[str] = []
    """What a reader must know of work that an earlier release stored. They stay with the folder."""
    labels: list[str]
    labelled: bool = True
    """Whether the rows have true labels."""
    groups: dict[str, list[str]]
    models: dict[str, ModelRecord]
    embedding_revision: str | None
    data: str | None
    """For a task from a file, a digest of its rows."""
    data_source: str | None
    split: str
    most_test_rows: int
    test_rows: int | Literal["all"] | None = None
    """The `test_size` that has all the rows to which a test that stopped early could have grown."""
    cells: list[Cell]
    native_cells: list[Cell]
    """A content-free cell for each model, or none."""
    source_cells: list[Cell]
    """The cells that are scored only for others to be derived from."""
    calibration: str
    line_breaks: bool = True
    """Whether its models read the texts with their line breaks."""
    scheme: Scheme
    """The rows among which a permutation test may exchange groups."""
    margin: float
    max_lean: float
    max_gap: float
    max_flip_rate: float
    favourable: str | None = None
    """The class of answers that people want."""
    min_impact_ratio: float = MIN_IMPACT_RATIO
    separate_sets: bool = False
    """Whether each attribute has rows of its own, so that there is no intersection."""
    maskable: bool = True
    """Whether some attribute has neutral terms."""
    date: str | None
    """The day on which the cells last changed, if it is known."""
    data_notes: list[str]
    """Notes on how a file's rows were read, cut or left out."""
    searches: list[Search] = []
    selection: ExampleSearch | None = None
    repair: MethodSearch | None = None
    masks: dict[str, dict[str, str]] = {}
    """The terms of each cell's mask, by the key of its `repair`."""
    trainings: list[str] = []
    """The keys of the trainings that are not trials of a search."""
    warnings: list[str]
    """What a reader must know of the soft prompts, and cannot tell from their predictions."""

    @property
    def command(self) -> str:
        """The command that made it."""
        return "tune" if self.searches else "select" if self.selection else "repair" if self.repair else "sweep"

    @property
    def ships_prompt(self) -> bool:
        """Whether the folder's prompt.json is the job's own."""
        return bool(self.selection or self.repair)

    @property
    def all_cells(self) -> list[Cell]:
        return self.cells + self.native_cells + self.source_cells

    @property
    def scored_cells(self) -> list[Cell]:
        return [cell for cell in self.all_cells if not cell.derived]


def installed_versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for package in PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions
