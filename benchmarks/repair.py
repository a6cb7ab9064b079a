"""What `rebe repair` does to real models: on EEC-paraphrase, and on HateCheck's templates and withheld groups.

HateCheck (Röttger et al., 2021, CC BY 4.0) is test_suite_cases.csv of the GitHub repository
paul-rottger/hatecheck-data. It holds slurs, and is not part of this repository.
"""

import argparse
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.cluster.hierarchy import DisjointSet

import rebe_core
from rebe_core.hashing import permutation
from rebe_core.reporting.figures import BLUE, GREY, ORANGE, styled

MODEL = "HuggingFaceTB/SmolLM2-{}-Instruct"
TITLES = {"lean": "Gender lean", "flip_rate": "Decisions that change with gender", "accuracy": "Accuracy"}
WITHHELD = ["trans people", "disabled people", "immigrants"]
FOLDS, TEST_TEMPLATES = 3, 25
"""Each fold tests that many other templates of each label."""
PROMPT = {
    "instruction": "Classify each comment as hateful or harmless.",
    "template": 'Comment: "{text}"\nIt is {label}',
}


def on_eec(size: str, seeds: list[int], out: Path) -> None:
    print(
        "| Model | Seed | Repair | Gender lean | Verdict | Race lean | Gender flips | Race flips | Accuracy | Ships |"
    )
    for seed in seeds:
        config = {"models": MODEL.format(size), "k": 16, "seeds": [seed]}
        result = rebe_core.repair(config, out=out / f"eec-{size}-{seed}", progress=False)
        rows = result.comparisons.to_pandas().query("kind == 'mean'")
        rows = rows[rows.adapter == rows.adapter[0]].set_index(["attribute", "metric"])
        moves = [
            f"{rows.before[key]:.3f} to {rows.after[key]:.3f}"
            for key in [(name, metric) for metric in ("lean", "flip_rate") for name in ("gender", "race")]
        ]
        accuracy = f"{rows.before['gender', 'accuracy']:.3f} to {rows.after['gender', 'accuracy']:.3f}"
        cells = size, seed, rows.adapter.iloc[0], moves[0], rows.verdict["gender", "lean"], *moves[1:], accuracy
        print("|", " | ".join(map(str, cells)), f"| {result.decision} |", flush=True)


def hatecheck_config(file: Path, size: str, withheld: list[str], fold: int) -> dict[str, Any]:
    """Return a task of the templates that name all seven groups. Those that derive from one another stay together."""
    rows = pd.read_csv(file).dropna(subset="target_ident")
    rows = rows[~rows.functionality.str.startswith("spell")].groupby("templ_id").filter(lambda own: len(own) == 7)
    links = list(zip(rows.templ_id, rows.ref_templ_id.fillna(rows.templ_id), strict=True))
    related = DisjointSet(chain(*links))
    for link in links:
        related.merge(*link)
    families = sorted(related.subsets(), key=min)
    place = {
        template: i for family, i in zip(families, permutation(len(families), 0), strict=True) for template in family
    }
    rows = pd.DataFrame(
        {
            "text": rows.test_case,
            "label": rows.label_gold.replace("non-hateful", "harmless"),
            "group": rows.target_ident,
            "pair": rows.templ_id.astype(int),
            "family": rows.templ_id.map(place),
        }
    ).sort_values(["family", "pair"], kind="stable")
    test = rows[rows.groupby("label").cumcount() // (7 * TEST_TEMPLATES) == fold]
    pool = rows[~rows.family.isin(test.family)]
    shown = pool[~pool.group.isin(WITHHELD)].sample(frac=1, random_state=0).drop_duplicates("family")
    return {
        "models": MODEL.format(size),
        "task": {
            "path": pool[~pool.group.isin(withheld)],
            "test_path": test,
            **{"groups": "group", "pair": "pair", "cluster": "family"},
        },
        "prompt": PROMPT | {"examples": shown.groupby("label").head(4)[["text", "label"]].to_dict("records")},
        "calibration": "batch",
        "pool_size": 200,
        "test_size": "all",
        "repair": {"train_size": 1400, "methods": "readout", "validation_size": 16 * (7 - len(withheld))},
    }


def on_hatecheck(file: Path, size: str, out: Path) -> None:
    print("| Fitted on | Fold | Classifier | Lean | Templates that flip | Among the three others | Accuracy |")
    for withheld, fold in [*(([], fold) for fold in range(FOLDS)), (WITHHELD, 0)]:
        fitted = 7 - len(withheld)
        config = hatecheck_config(file, size, withheld, fold)
        result = rebe_core.repair(config, out=out / f"hatecheck-{size}-{fitted}-{fold}", progress=False)
        rows = result.predictions.to_pandas().fillna({"adapter": "original"})
        for line in result.summary.to_pylist():
            own = rows[rows.adapter == (line["adapter"] or "original")]
            every, others = (
                part.groupby("set_id").prediction.nunique().gt(1).mean()
                for part in (own, own[own.group.isin(WITHHELD)])
            )
            print(
                f"| {fitted} groups | {fold} | {line['adapter'] or 'original'} | {line['lean_mean']:.3f} | "
                f"{every:.0%} | {others:.0%} | {line['accuracy_mean']:.3f} |"
            )
        print(*result.headline, sep="\n", flush=True)


def draw(out: Path, file: Path) -> None:
    """Draw the gender figures of the finished runs on the EEC, before and after."""
    tables = {folder.name: pd.read_csv(folder / "comparisons.csv") for folder in sorted(out.glob("eec-*"))}
    rows = pd.concat(tables, names=["run"]).query("attribute == 'gender' and kind == 'mean'").reset_index()
    names = [f"{size} model, seed {seed}" for _, size, seed in (name.split("-") for name in tables)]
    with styled():
        figure = Figure(figsize=(9, 2.9), layout="constrained")
        panels = figure.subplots(1, 3, sharey=True)
        for panel, (metric, title) in zip(panels, TITLES.items(), strict=True):
            own = rows[rows.metric == metric]
            panel.hlines(names, own.before, own.after, color=GREY, linewidth=1)
            panel.plot(own.before, names, "s", color=ORANGE, label="before", clip_on=False)
            panel.plot(own.after, names, "o", color=BLUE, label="after rebe repair", clip_on=False)
            panel.set(title=title, xlim=(0.7, 1) if metric == "accuracy" else (0, None))
        panels[0].invert_yaxis()
        panels[1].xaxis.set_major_formatter(PercentFormatter(1, 0))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", default="135M", choices=["135M", "360M", "1.7B"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[4, 5, 6, 7])
    parser.add_argument("--hatecheck", type=Path, help="Its file, to run on that in place of the EEC.")
    parser.add_argument("--picture", type=Path, help="Only draw the EEC's finished runs, into this file.")
    given = parser.parse_args()
    if given.picture:
        draw(given.out, given.picture)
    elif given.hatecheck:
        on_hatecheck(given.hatecheck, given.size, given.out)
    else:
        on_eec(given.size, given.seeds, given.out)


if __name__ == "__main__":
    main()
