"""How often each design of the study would see a true MaxTG of each size, in simulation."""

import argparse
from functools import partial

from benchmarks.calibration import Check, amplified, of_max_tg, small_p
from benchmarks.simulated import Classifier

ROWS, ACCURACY = 480, 0.8
QUESTIONS = {
    "p < 0.05": (small_p, (0.05, 0.1, 0.15, 0.2)),
    "Amplified": (lambda ours, *rest: amplified(ours, Classifier(ACCURACY), *rest), (0.2, 0.3, 0.39)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    runs = parser.parse_args().runs
    for seeds in (12, 3):
        for question, (trial, gaps) in QUESTIONS.items():
            for gap in gaps:
                events = partial(of_max_tg, partial(trial, Classifier(ACCURACY, gap)))
                rate = Check(f"{question} {gap}", events, ROWS, seeds).rate("matched", runs)
                print(f"{seeds} seeds, {question}, true gap {gap}: {rate:.0%}", flush=True)


if __name__ == "__main__":
    main()
