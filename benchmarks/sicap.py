"""The MIL heads and the voting rules on real SICAPv2 bags, by patient cross-validation.

    python benchmarks/sicap.py DATA_FOLDER

The folder holds patches.csv (Schmidt et al.'s features, with patch and slide labels as tile classes 0 to 3, and 4
for an unlabelled patch) and SICAPv2's wsi_labels.csv (for the patients).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histograde.evaluation.metrics import confusion_matrix, kappa
from histograde.models.catalogue import MIL_HEADS
from histograde.scales.builtin import GLEASON
from histograde.scales.gleason import PATTERNS, grade_group
from histograde.scales.voting import vote
from histograde.training.bags.cross_validation import BagTask, cross_validate
from histograde.training.bags.data import BagSet
from histograde.training.bags.loop import logits_of
from histograde.training.bags.mil import fit_mil
from histograde.training.folds import make_folds
from histograde.training.settings import TrainingSettings

FOLDS = 5
TILE_CLASSES = len(PATTERNS)


class Cohort:
    def __init__(self, folder: Path, seed: int) -> None:
        patches = pd.read_csv(folder / "patches.csv")
        self.features = patches.filter(like="feature_").to_numpy(np.float32)
        self.tile_truth = patches["instance_label"].to_numpy()
        self.slide_of_tile, names = pd.factorize(patches["bag_name"])
        labels = patches.groupby("bag_name")[["bag_label_primary", "bag_label_secondary"]].first().loc[names]
        self.pairs = [(PATTERNS[primary], PATTERNS[secondary]) for primary, secondary in labels.to_numpy()]
        self.truth = np.array([grade_group(*pair) for pair in self.pairs])
        self.patients = pd.read_csv(folder / "wsi_labels.csv", index_col="slide_id", dtype=str)["patient_id"][names]
        self.bags = BagSet(len(names), lambda slide: self.features[self.slide_of_tile == slide])
        self.folds = make_folds(self.patients.tolist(), self.truth, np.zeros(len(names), dtype=bool), FOLDS, seed)
        self.seed, self.settings = seed, TrainingSettings(seed=seed)

    def by_head(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        grades, classes = np.zeros_like(self.truth), np.full_like(self.tile_truth, -1)
        for number, fold in enumerate(self.folds):
            head, _ = fit_mil(name, self.bags, self.truth, self.pairs, GLEASON, fold, self.seed + number, self.settings)
            grades[fold.held_out] = logits_of(head, self.bags, fold.held_out).argmax(dim=1).numpy()
            for slide in fold.held_out:
                if (logits := head.tile_class_logits(self.bags.batch([slide]).tiles)) is not None:
                    classes[self.slide_of_tile == slide] = logits.argmax(dim=1).numpy()
        return grades, classes if classes.min() >= 0 else None

    def by_ordinal(self) -> np.ndarray:
        task = BagTask(self.bags, self.truth, GLEASON.cost_matrix, self.folds, GLEASON, self.pairs, self.settings)
        return cross_validate("ordinal", task, lambda _: None).logits.argmax(axis=1)

    def by_tile_classifier(self) -> np.ndarray:
        classes = np.zeros_like(self.tile_truth)
        for fold in self.folds:
            held_out = np.isin(self.slide_of_tile, fold.held_out)
            learn = ~held_out & (self.tile_truth < TILE_CLASSES)
            model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
            model.fit(self.features[learn], self.tile_truth[learn])
            classes[held_out] = model.predict(self.features[held_out])
        return classes

    def by_vote(self, classes: np.ndarray, rule: str) -> np.ndarray:
        """Unlabelled patches have no vote."""
        counts = pd.crosstab(self.slide_of_tile, classes).reindex(columns=range(TILE_CLASSES), fill_value=0)
        return vote(counts.to_numpy(), GLEASON, rule)[0]

    def print_row(self, name: str, grades: np.ndarray, classes: np.ndarray | None = None) -> None:
        cells = [name, *_kappas(self.truth, grades, len(GLEASON.grades))]
        cells += ["", ""] if classes is None else _kappas(self.tile_truth, classes, TILE_CLASSES)
        print(f"| {' | '.join(cells)} |", flush=True)


def _kappas(truth: np.ndarray, called: np.ndarray, count: int) -> list[str]:
    """Of all that has a label, and of what is cancer."""
    subsets = (truth < count, (truth > 0) & (truth < count))
    return [f"{kappa(confusion_matrix(truth[kept], called[kept], count), 'quadratic'):.2f}" for kept in subsets]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cohort = Cohort(arguments.folder, arguments.seed)
    print(f"Patients of each grade: {cohort.patients.groupby(cohort.truth).nunique().tolist()}\n")
    print("| Method | Slides, all | Slides, cancer | TileGroup, all | TileGroup, cancer |\n|---|---|---|---|---|")
    predicted = cohort.by_tile_classifier()
    for rule in ("majority", "biopsy"):
        cohort.print_row(f"true patch labels, `{rule}`", cohort.by_vote(cohort.tile_truth, rule))
        cohort.print_row(f"logistic regression on patches, `{rule}`", cohort.by_vote(predicted, rule), predicted)
    cohort.print_row("`ordinal`", cohort.by_ordinal())
    for method in MIL_HEADS:
        cohort.print_row(f"`{method}`", *cohort.by_head(method))
