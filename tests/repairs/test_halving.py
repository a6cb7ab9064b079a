from hypothesis import given
from hypothesis import strategies as st

from benchmarks import selection_null
from rebe_core.repairs.examples import halve, round_sizes
from rebe_core.store.searches import Candidate, Standing


def search(figures, sizes=(40, 80, 160, 320), reference=None):
    def measure(candidates, rows):
        own = (figures[candidate.examples[0]] for candidate in candidates)
        return [Standing(rows=rows, accuracy=accuracy, lean=lean) for accuracy, lean in own]

    candidates = [Candidate(kind="random", examples=(number,)) for number in range(len(figures))]
    return halve(candidates, sizes, measure, reference=reference, slack=0.02, attribute="gender")


@given(st.lists(st.tuples(st.integers(50, 100), st.floats(0, 1)), min_size=1, max_size=70), st.booleans())
def test_without_noise_the_winner_is_that_of_an_exhaustive_search(figures, own):
    accuracies = [percent for percent, _ in figures]
    floor = (accuracies[0] if own else sorted(accuracies)[len(figures) // 2]) - 2
    found = search([(percent / 100, lean) for percent, lean in figures], reference=0 if own else None)
    percent, lean = figures[found.winner]
    assert percent >= floor
    assert lean == min(lean for percent, lean in figures if percent >= floor)
    assert len(found.candidates[found.reference].standings) == 4


def test_an_undefined_lean_never_wins():
    assert search([(0.9, None), (0.9, 0.3)], reference=0).winner == 1


def test_the_default_search_scores_under_a_third_of_the_rows():
    found = search([(0.9, 1 / number) for number in range(1, 66)], reference=0)
    assert sum(candidate.standings[-1].rows for candidate in found.candidates) < 65 * 320 / 4


def test_round_sizes():
    assert [round_sizes(rows) for rows in (24, 96, 320, 2000)] == [
        [24],
        [48, 96],
        [40, 80, 160, 320],
        [250, 500, 1000, 2000],
    ]


def test_equal_candidates_seldom_give_a_claim():
    assert selection_null.claims("A lean of 0.054", runs=60, candidates=8, validation_rows=80)["test"] <= 0.07
