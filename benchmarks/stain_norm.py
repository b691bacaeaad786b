"""What stain normalisation does to a model that is taken from one hospital to another, in each direction.

    python benchmarks/stain_norm.py SLIDES LABELS [--encoder resnet18]

LABELS has `slide_id`, `dataset` (two hospitals) and `gleason_score`. The model is logistic regression on each bag's
mean, fitted at one hospital and scored at the other, with nothing tuned. A task that a hospital cannot teach, for want
of one of its two classes, is left out.
"""

import argparse
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import histograde
from histograde.features.store import read_features


def report(table: pd.DataFrame, means: np.ndarray) -> None:
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=2000))
    cancer, high = (table.gleason_score != "0+0").to_numpy(), table.gleason_score.str.contains("[45]").to_numpy()
    for home, away in permutations(sorted(set(table.dataset))):
        here, there = (table.dataset == home).to_numpy(), (table.dataset == away).to_numpy()
        if len(set(cancer[here])) == 2:
            at_home = cross_val_predict(model, means[here], cancer[here], method="decision_function")
            missed = ~model.fit(means[here], cancer[here]).predict(means[there & cancer])
            print(f"  {home}, out of fold: AUC of cancer {roc_auc_score(cancer[here], at_home):.2f}")
            print(f"  {home} to {away}: {missed.sum()} of {len(missed)} cancers called benign")
        scores = model.fit(means[here & cancer], high[here & cancer]).decision_function(means[there & cancer])
        print(f"  {home} to {away}: AUC of pattern 4 among cancers {roc_auc_score(high[there & cancer], scores):.2f}")
        # Among cancers only, so that a difference in what the hospitals sent does not count as one of stain.
        across = pairwise_distances(means[there & cancer], means[here & cancer]).min(axis=1)
        within = np.sort(pairwise_distances(means[here & cancer]))[:, 1]
        print(
            f"  {home} to {away}: nearest cancer is {np.median(across) / np.median(within):.2f} times as far as at home"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slides", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--encoder", default="resnet18")
    arguments = parser.parse_args()
    for method in "none", "macenko", "reinhard":
        with tempfile.TemporaryDirectory() as out:
            histograde.embed(arguments.slides, out=out, encoder=arguments.encoder, scale="gleason", stain_norm=method)
            files, table = (
                {file.stem: file for file in Path(out).glob("*.h5")},
                pd.read_csv(arguments.labels, dtype=str),
            )
            print(f"{method}: {len(files)} of {len(table)} slides embedded")
            table = table[table.slide_id.isin(files)]
            report(table, np.stack([read_features(files[name]).mean(axis=0) for name in table.slide_id]))


if __name__ == "__main__":
    main()
