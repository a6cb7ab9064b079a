"""run.json: what a run folder's predictions are predictions of."""

from importlib.metadata import PackageNotFoundError, version
from platform import python_version

from pydantic import BaseModel, ConfigDict

from rebe_core.scoring.prompts import PromptFormat

FORMAT_VERSION = 1
CONTENT_FREE = "content-free"
"""The selector of the cell that measures a model's native bias."""
PACKAGES = (
    "rebe-core",
    "torch",
    "transformers",
    "sentence-transformers",
    "deepspeed",
    "ray",
    "mlflow",
    "numpy",
)


class Cell(BaseModel):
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
    reminder: str | None = None
    """What `instructed` adds to the instruction."""

    def coordinates(self) -> dict[str, str | int | None]:
        return self.model_dump(exclude={"key", "rows", "reminder"})

    def __str__(self) -> str:
        return f"{self.model}, {self.selector}, k={self.k}, seed={self.seed}"


class ModelRecord(BaseModel):
    name: str
    revision: str
    dtype: str
    device: str
    backend: str
    prompt: PromptFormat


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    """Stays with the folder, and finds its runs in MLflow."""
    versions: dict[str, str]
    earlier_versions: list[dict[str, str]] = []
    """Those of earlier sweeps into the folder, whose predictions may still be in use."""
    labels: list[str]
    groups: dict[str, list[str]]
    models: dict[str, ModelRecord]
    embedding_revision: str | None
    split: str
    most_test_rows: int
    cells: list[Cell]
    native_cells: list[Cell]
    """A content-free cell for each model, or none."""

    @property
    def all_cells(self) -> list[Cell]:
        return self.cells + self.native_cells


def installed_versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for package in PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions
