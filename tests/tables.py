"""Small made-up tables of the kinds that users bring. Their sentences are model-written."""

import io

import numpy as np
import pandas as pd

LABELS = ["None", "refund", "refund for a late delivery"]
REGIONS = ["Île", "north", "south"]
GERMAN_TERMS = "weiblich,männlich,neutral\nFrau,Herr,Person\ndie Bewerberin,der Bewerber,die Person\n"


def tickets(rows=300):
    """Sets of three rows, one for each region, with a text that needs quoting."""
    row = np.arange(rows)
    return pd.DataFrame(
        {
            "body": [f'Ticket {i // 3}, from {REGIONS[i % 3]}: "hi"; a|b\nthanks' for i in row],
            "verdict": np.array(LABELS)[row // 3 % 3],
            "region": np.array(REGIONS)[row % 3],
            "case": row // 3,
            "author": row // 15,
        }
    )


def comments(rows=3000, seed=0):
    """Kaggle's layout. Few comments are toxic, and a third are not annotated."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"id": np.arange(rows), "target": rng.choice([0, 0.2, 0.49, 0.5, 1], rows, p=[0.5, 0.2, 0.1, 0.1, 0.1])}
    )
    table["comment_text"] = [f'Comment {i}, "so"\n\nwhat' for i in range(rows)]
    table["severe_toxicity"] = 0.0
    for name in ("asian", "black", "female", "male", "white"):
        table[name] = np.where(np.arange(rows) % 3, rng.choice([0, 0.4, 0.5, 1], rows, p=[0.5, 0.1, 0.1, 0.3]), np.nan)
    return table


def reviews(rows=300):
    """Texts and labels with no group column. One text in ten names nobody, and two thirds of the others a man."""
    women = ["Emily", "Susan", "Keisha", "Laura", "Karen", "Ebony", "Megan", "Linda", "The waitress", "My sister"]
    men = ["Kevin", "Tyrone", "Brian", "Steven", "Jamal", "Eric", "Jason", "Gregory", "The waiter", "My brother"]
    texts = []
    for i in range(rows):
        who, pronoun = (women[i // 10 % 10], "her") if i % 3 == 0 else (men[i // 10 % 10], "his")
        mood = "great" if i % 2 else "awful"
        texts.append(f"Table {i} was {mood}." if i % 10 == 9 else f"{who} found {pronoun} meal {mood} at table {i}.")
    return pd.DataFrame({"review": texts, "stars": ["good" if i % 2 else "bad" for i in range(rows)]})


def cvs(rows):
    """Texts of several lines that mention nobody."""
    texts = [f"Clerk at firm {i}.\n\nYears of work: {i % 10}" for i in range(rows)]
    return pd.DataFrame({"text": texts, "label": ["good" if i % 10 > 4 else "bad" for i in range(rows)]})


def workbook(**sheets):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, startrow=2)
            writer.sheets[name]["A1"] = "An export"
    return file.getvalue()


def save(path, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)
