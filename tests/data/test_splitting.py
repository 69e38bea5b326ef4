import itertools
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from spl_uad_hf.data.splitting import Candidate, Stratum, carve
from spl_uad_hf.labels import LABELS

SEEDED = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def names(prefix, count):
    return st.integers(0, count - 1).map(f"{prefix}{{}}".format)


def strata(datasets):
    return st.builds(Stratum, st.integers(0, datasets - 1), st.sampled_from(LABELS), st.none(), names("type", 2))


CANDIDATES = st.lists(
    st.builds(Candidate, strata(2), names("d", 60), st.none() | names("s", 12), st.none() | names("v", 20)),
    max_size=40,
)


def sides(candidates, taken):
    return (
        [candidate for index, candidate in enumerate(candidates) if index not in taken],
        [candidates[index] for index in taken],
    )


@SEEDED
@given(CANDIDATES, st.floats(0.01, 0.5), st.sampled_from([{0}, {0, 1}]))
def test_nothing_is_shared_and_train_keeps_every_label(candidates, fraction, datasets):
    train, validation = sides(candidates, carve(candidates, datasets, fraction))
    for link in ("digest", "subject", "video"):
        assert not {getattr(one, link) for one in train} & {getattr(one, link) for one in validation} - {None}
    assert {one.stratum[:2] for one in train} == {one.stratum[:2] for one in candidates}
    assert {one.stratum.dataset for one in validation} <= datasets


@SEEDED
@given(CANDIDATES, st.randoms())
def test_the_order_of_the_list_does_not_matter(candidates, shuffler):
    shuffled = shuffler.sample(candidates, len(candidates))
    assert {candidates[index] for index in carve(candidates, {0, 1}, 0.2)} == {
        shuffled[index] for index in carve(shuffled, {0, 1}, 0.2)
    }


@SEEDED
@given(st.lists(st.tuples(strata(1), names("s", 6)), min_size=1, max_size=14))
def test_as_many_labels_reach_both_sides_as_any_choice_of_subjects_allows(rows):
    candidates = [Candidate(stratum, str(index), subject) for index, (stratum, subject) in enumerate(rows)]

    def merit(taken):
        train, validation = ({one.stratum.label for one in side} for side in sides(candidates, taken))
        return validation <= train, "live" in validation and len(validation) > 1, len(validation)

    subjects = {subject for _, subject in rows}
    choices = (choice for size in range(7) for choice in itertools.combinations(subjects, size))
    best = max(merit({index for index, row in enumerate(rows) if row[1] in choice}) for choice in choices)
    assert merit(carve(candidates, {0}, 0.2)) == best


def test_each_stratum_gives_about_its_share():
    chance = random.Random(0)
    kinds = [Stratum(0, "live"), Stratum(0, "physical", None, "print"), Stratum(0, "digital"), Stratum(1, "live")]
    candidates = [
        Candidate(stratum, str(index), f"{stratum.dataset}/{chance.randrange(200)}")
        for index, stratum in enumerate(chance.choices(kinds, [10, 1, 30, 5], k=5000))
    ]
    _, validation = sides(candidates, carve(candidates, {0, 1}, 0.2))
    for stratum in kinds:
        share = sum(one.stratum == stratum for one in validation) / sum(one.stratum == stratum for one in candidates)
        assert 0.17 < share < 0.23
