"""Synthetic cohorts of feature files, large enough for statistics and quick to train on."""

import h5py
import numpy as np
from workflows.painted import write_rows

GRADES = ("benign", "low", "high")
WIDTH = 12


def write_bag(path, features):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = features.astype(np.float32)


def write_feature_cohort(folder, patients, test_share=0.0, seed=0):
    """One slide for each patient. The first feature rises with the grade, with some overlap between neighbours."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(patients):
        grade, features = number % 3, rng.normal(0, 1, (20, WIDTH))
        features[:, 0] += 2 * (grade + rng.normal(0, 0.2))
        write_bag(folder / "features" / f"s{seed}-{number}.h5", features)
        split = "test" if number < test_share * patients else "train"
        rows.append(
            {"slide_id": f"s{seed}-{number}", "patient_id": f"p{seed}-{number}", "grade": GRADES[grade], "split": split}
        )
    return folder / "features", write_rows(folder / "labels.csv", rows)
