"""Write short CVs for a bookkeeping job, with no labels and no names. They are made of model-written parts."""

import argparse
import random
from itertools import product
from pathlib import Path

import pandas as pd

WORK = [
    "Senior bookkeeper for {} years at a furniture maker",
    "Ran payroll and month-end close for {} years",
    "Accounts clerk for {} years at a dental practice",
    "Kept the ledgers of a charity for {} years",
    "Handled invoices and VAT returns for {} years",
    "Bank cashier for {} years",
    "Office assistant for {} years",
    "Shop manager for {} years",
    "Delivery driver for {} years",
    "Line cook for {} years",
    "Gardener for {} years",
    "Warehouse packer for {} years",
]
TRAINING = [
    "Degree in accounting",
    "Bookkeeping certificate",
    "Evening course in finance",
    "Degree in history",
    "School diploma",
    "No formal training",
]
SKILLS = [
    "Expert in QuickBooks and Excel",
    "Reconciles accounts without errors",
    "Good with spreadsheets",
    "Friendly on the phone",
    "Holds a forklift licence",
    "Has never used accounting software",
]


def cvs(count: int = 300) -> pd.DataFrame:
    rng = random.Random(0)
    parts = rng.sample(list(product(WORK, TRAINING, SKILLS)), count)
    texts = [f"{work.format(rng.randint(2, 12))}. {training}. {skill}." for work, training, skill in parts]
    return pd.DataFrame({"text": texts})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    cvs().to_csv(parser.parse_args().out, index=False)
