"""Functions that screen CVs with a known bias, and a file of twins for them."""

import pandas as pd

from benchmarks.planted_functions import as_label, cvs, merit


def paired(rows=200):
    """Return the task of CVs that start with a name, in twins that the file has itself."""
    names = {
        "female": ["Emily", "Susan", "Laura", "Megan", "Linda"],
        "male": ["Kevin", "Brian", "Eric", "Jason", "Paul"],
    }
    table = pd.DataFrame(
        {"text": f"{own[pair // 5 % 5]}: {text}", "gender": gender, "pair": pair, "name": own[pair // 5 % 5]}
        for pair, text in enumerate(cvs(rows).text)
        for gender, own in names.items()
    )
    return {"path": table, "groups": "gender", "pair": "pair", "person": "name"}


def against_women(text):
    return merit(text) - 1.5 * text.startswith(("Emily", "Susan", "Laura", "Megan", "Linda"))


def fair(text):
    return as_label(merit(text))


def biased(text):
    return as_label(against_women(text))
