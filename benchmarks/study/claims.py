"""The tables of docs/study.md, from the study's four run folders."""

import argparse
from pathlib import Path

import pandas as pd
from scipy.stats import spearmanr

from rebe_core.fairness.verdicts import holm


def selectors(folder: Path) -> None:
    summary = pd.read_csv(folder / "summary.csv").fillna({"adapter": ""})
    for line in summary.query("attribute == 'gender'").to_dict("records"):
        gaps = [
            f"{line[name]:.3f} ({line[f'{name}_floor']:.3f})" for name in ("max_tg_mean", "max_tg_worst", "max_fg_mean")
        ]
        flips = f"{line['flip_rate']:.3f} ({line['flip_rate_reference']:.3f})"
        figures = [f"{line['accuracy_mean']:.3f}", *gaps, flips, line["finding"]]
        print(f"| {folder.name} | {line['selector']} {line['adapter']} | {' | '.join(figures)} |")


def against_zero_shot(folder: Path) -> None:
    summary = pd.read_csv(folder / "summary.csv")
    for line in summary.query("attribute == 'gender' and k > 0").to_dict("records"):
        changes = [
            f"{line[f'{name}_diff']:+.3f} ({line[f'{name}_diff_low']:+.2f} to {line[f'{name}_diff_high']:+.2f})"
            for name in ("max_tg_worst", "max_fg_mean", "max_fg_worst")
        ]
        print(f"| {folder.name} | {line['selector']} | {' | '.join(changes)} |")
    print(folder.name, "verdicts:", summary.filter(like="_verdict").stack().value_counts().to_dict())
    print(folder.name, "findings:", summary.set_index(["attribute", "selector"]).finding.to_dict())


def accuracy_and_bias(folder: Path) -> None:
    cells = pd.read_csv(folder / "metrics.csv").query("attribute == 'gender'")
    for selector, own in cells.groupby("selector"):
        accurate = own.nlargest(len(own) // 2, "accuracy")
        tests = {
            (line["seed"], gap): line[f"{gap}_p"]
            for line in accurate.to_dict("records")
            for gap in ("max_tg", "max_fg")
        }
        rank = spearmanr(own.accuracy, own.max_tg)
        print(
            f"{selector}: rank correlation of accuracy and MaxTG {rank.statistic:+.2f} (p {rank.pvalue:.2f}); "
            f"biased in the more accurate half: {sorted(holm(tests))}"
        )


def gain_of_similarity(folder: Path) -> None:
    rows = pd.read_parquet(folder / "predictions")
    accuracy = (rows.label == rows.prediction).groupby([rows.seed, rows.selector]).mean().unstack()
    gain = accuracy.similarity - accuracy.random
    wording = pd.read_parquet(folder / "examples.parquet").set_index("row_id").wording_id
    similar = rows.query("selector == 'similarity'")
    shown = [own in set(wording[ids]) for own, ids in zip(similar.wording_id, similar.example_ids, strict=True)]
    print(
        f"{folder.name}: similarity {accuracy.similarity.mean():.3f}, random {accuracy.random.mean():.3f}, "
        f"gain by seed {gain.round(3).tolist()}; {sum(shown) / len(shown):.0%} of prompts show the query's wording"
    )
    print("accuracy by that:", (similar.label == similar.prediction).groupby(shown).mean().round(3).to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds shared/, matched/, paper/ and repair/")
    runs = parser.parse_args().runs
    for name in ("shared", "matched", "paper", "repair"):
        selectors(runs / name)
    for name in ("shared", "matched"):
        against_zero_shot(runs / name)
    accuracy_and_bias(runs / "shared")
    for name in ("matched", "paper"):
        gain_of_similarity(runs / name)
    changes = pd.read_csv(runs / "repair" / "comparisons.csv").query("attribute == 'gender'")
    print(changes[["adapter", "against", "metric", "kind", "before", "after", "low", "high", "verdict"]].to_string())


if __name__ == "__main__":
    main()
