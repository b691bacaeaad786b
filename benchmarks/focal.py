"""Who finds a small cancer: the default grader with its safeguards, then each method alone.

    python benchmarks/focal.py COHORT --out FOLDER [--encoder dinov2-small] [--repeats 3]

COHORT holds slides/, and labels.csv with Gleason scores, a split and `tumour_percent`. The foci are the test slides
with the least tumour. The graded slides and the comparison are left in FOLDER.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import histograde
from histograde.models.catalogue import MIL_HEADS


def counts(rows: pd.DataFrame) -> pd.Series:
    tumour, benign = rows["tumour_percent"], rows["grade"] == "benign"
    focus, clear = tumour == tumour[tumour > 0].min(), tumour == 0
    return pd.Series(
        {
            "foci": focus.sum(),
            "foci called benign": (focus & benign).sum(),
            "larger cancers called benign": (~focus & ~clear & benign).sum(),
            "benign called cancer": (clear & ~benign).sum(),
            "AUC, foci against benign": roc_auc_score(focus[focus | clear], 1 - rows["p_benign"][focus | clear]),
        }
    )


def main(cohort: Path, out: Path, encoder: str, repeats: int) -> None:
    slides, labels = cohort / "slides", cohort / "labels.csv"
    test = pd.read_csv(labels).query("split == 'test'")[["slide_id", "patient_id", "tumour_percent"]]
    out.mkdir(exist_ok=True)
    test.to_csv(out / "test.csv", index=False)
    trained = histograde.train(slides, labels, scale="gleason", encoder=encoder, out=out / "grader")
    graded = histograde.grade(out / "grader", slides, table=out / "test.csv", out=out / "grades")
    rows = pd.DataFrame(graded.rows).merge(test[["slide_id", "tumour_percent"]])
    accepted = rows.query("decision == 'accept'")
    print(f"The default grader, by {trained.method}:\n{counts(rows).round(2).to_string()}")
    missed = accepted.query("grade == 'benign' and tumour_percent > 0")
    print(f"Accepted: {len(accepted)} of {len(rows)}. Cancers accepted as benign: {len(missed)}.\n", flush=True)

    methods = ["linear", "topk", "ordinal", *MIL_HEADS]
    histograde.compare(
        slides, labels, scale="gleason", encoder=encoder, methods=methods, repeats=repeats, out=out / "study"
    )
    runs = pd.read_csv(out / "study/predictions.csv").merge(test).groupby(["method", "repeat"]).apply(counts)
    print(f"Each method alone, as the mean of {repeats} repeats:")
    print(runs.groupby("method").mean().loc[methods].round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--encoder", default="dinov2-small")
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
