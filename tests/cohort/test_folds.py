import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histograde.cohort.folds import hold_out_patients, patient_folds
from histograde.execution.errors import HistogradeError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
cohorts = st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), min_size=5, max_size=25)
seeds = st.integers(0, 1000)


def slides_of(cohort):
    return [f"p{n}" for n, grades in enumerate(cohort) for _ in grades], [grade for each in cohort for grade in each]


def by_patient(patients, values):
    """Each patient's value, in the cohort's order, after checking that all their slides share it."""
    value_of = dict(zip(patients, values, strict=True))
    assert [value_of[patient] for patient in patients] == list(values)
    return np.array(list(value_of.values()))


@seeded
@given(cohorts, st.integers(2, 5), seeds)
def test_folds_hold_whole_patients_and_spread_each_grade(cohort, count, seed):
    patients, grades = slides_of(cohort)
    folds = by_patient(patients, patient_folds(patients, grades, count, seed))
    assert set(folds) == set(range(count))
    worst = np.array([max(each) for each in cohort])
    for grade in set(worst):
        assert np.ptp(np.bincount(folds[worst == grade], minlength=count)) <= 1


@seeded
@given(cohorts, seeds)
def test_the_order_of_rows_does_not_matter(cohort, seed):
    patients, grades = map(np.array, slides_of(cohort))
    order = np.random.default_rng(seed).permutation(len(grades))
    for split, size in [(patient_folds, 3), (hold_out_patients, 0.3)]:
        assert (split(patients[order], grades[order], size, seed) == split(patients, grades, size, seed)[order]).all()


@seeded
@given(cohorts, st.floats(0.01, 0.99), seeds)
def test_a_hold_out_leaves_every_grade_a_patient(cohort, share, seed):
    patients, grades = slides_of(cohort)
    held = by_patient(patients, hold_out_patients(patients, grades, share, seed))
    worst = np.array([max(each) for each in cohort])
    assert 0 < held.sum() < len(held)
    assert set(worst[~held]) == set(worst) or (len(set(worst)) == len(worst) and held.sum() == 1)


def test_slide_counts_are_balanced_and_the_seed_matters():
    patients, grades = slides_of([[n % 4] * (1 + n % 7) for n in range(70)])
    folds = patient_folds(patients, grades, 5, seed=0)
    assert np.ptp(np.bincount(folds)) <= 2
    assert (folds != patient_folds(patients, grades, 5, seed=1)).any()


def test_a_hold_out_is_stratified():
    patients, grades = slides_of([[0]] * 50 + [[1]] * 30 + [[2]] * 10 + [[3]])
    held = hold_out_patients(patients, grades, 0.2, seed=0)
    assert np.bincount(np.array(grades)[held], minlength=4).tolist() == [10, 6, 2, 0]


def test_too_few_patients():
    with pytest.raises(HistogradeError, match=r"5 folds need 5 patients.*there are 2"):
        patient_folds(["a", "a", "b"], [0, 1, 1], 5, seed=0)
    with pytest.raises(HistogradeError, match="2 patients or more"):
        hold_out_patients(["a", "a"], [0, 1], 0.5, seed=0)
