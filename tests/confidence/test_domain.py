import numpy as np
import pytest

from histograde.confidence.domain import Domain, SlideOrigin
from histograde.confidence.drift import drifted_slides, fit_drift_limit
from histograde.confidence.policy import Policy

STAIN = np.array([0.5, -0.9, -0.8])


def domain(hospital_shifts, across):
    rng, hospitals = np.random.default_rng(0), np.repeat(np.arange(len(hospital_shifts)), 30)
    colours = STAIN + rng.normal(0, 0.05, (len(hospitals), 3)) + np.array(hospital_shifts)[hospitals, None]
    origins = [SlideOrigin(f"H{n}", "Aperio SS1", 0.25, tuple(own)) for n, own in zip(hospitals, colours, strict=True)]
    patients = list(map(str, range(len(origins))))
    return Domain.fit(origins, patients, hospitals if across else np.arange(len(origins)) % 5, across)


@pytest.mark.parametrize(
    ("origin", "cause"),
    [
        (SlideOrigin(), None),
        (SlideOrigin(" h0", "aperio SS1", 0.2527, tuple(STAIN + 0.05)), None),
        (SlideOrigin("H9"), "Another hospital"),
        (SlideOrigin(scanner="Aperio SS2"), "Another scanner"),
        (SlideOrigin(mpp=0.226), "Another scanner"),
        (SlideOrigin(stain=tuple(STAIN + np.array([0, 0, 0.4]))), "Another stain"),
        (SlideOrigin(stain=(np.nan, 0, 0)), "Another stain"),
    ],
)
def test_one_hospitals_thresholds_cover_only_what_is_not_known_to_differ(origin, cause):
    assert [reason.partition(":")[0] for reason in domain([0], across=False).mismatches(origin)[:1]] == (
        [cause] if cause else []
    )


def test_another_format_of_file_is_another_scanner_only_if_it_is_a_vendors():
    known = Domain(scanners=("tiled tiff",))
    assert not any(known.mismatches(SlideOrigin(scanner=name)) for name in ("OME-TIFF", "PNG image", "DICOM"))
    assert known.mismatches(SlideOrigin(scanner="MIRAX"))


def test_thresholds_from_held_out_hospitals_cover_an_ordinary_new_one_but_not_an_odd_stain():
    several = domain([-0.3, -0.1, 0, 0.2, 0.3], across=True)
    assert several.mismatches(SlideOrigin("New", "Hamamatsu", 0.45, tuple(STAIN + 0.35))) == []
    assert "Another stain" in several.mismatches(SlideOrigin("New", stain=tuple(STAIN + np.array([0, 0.5, -0.5]))))[0]


def test_a_hospital_as_novel_as_the_held_out_ones_has_not_drifted_and_one_in_a_mixed_batch_is_found():
    rng, levels = np.random.default_rng(0), np.repeat([0.9, 0.95, 1, 1, 1.05, 1.1], 20)
    novelty = levels * np.exp(rng.normal(0, 0.02, 120))
    limit = fit_drift_limit(novelty, (np.arange(120) // 20).astype(str))
    policy = Policy(novelty_reference=tuple(np.sort(novelty)), reference_patients=120, drift_limit=limit)
    batch, datasets = np.repeat([0.9, 1.12, 1.4], [60, 10, 10]), ["a"] * 60 + ["b"] * 10 + ["c"] * 10
    patients = list(map(str, range(80)))
    assert drifted_slides(batch, patients, datasets, policy).tolist() == [False] * 70 + [True] * 10
    without_limit = policy.model_copy(update={"drift_limit": None})
    assert drifted_slides(batch, patients, datasets, without_limit).sum() == 20
