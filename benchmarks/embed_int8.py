"""What `--precision int8` costs in kappa: the same `train`, at the default precision and in int8.

python benchmarks/embed_int8.py SLIDES LABELS --scale dysplasia [--encoder resnet50] [--method auto]
"""

import argparse
import logging
import tempfile
from pathlib import Path

import histograde

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("slides", "labels", "--scale", "--encoder"):
        parser.add_argument(name)
    parser.add_argument("--method", default="auto")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("histograde").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("auto", "int8"):
            options = vars(parser.parse_args()) | {"precision": precision, "device": "cpu"}
            result = histograde.train(**options, out=Path(scratch, precision))
            kappas = (
                f"{part} {result.training[part]['kappa_quadratic']['value']:.3f}" for part in ("test", "out_of_fold")
            )
            print(f"{precision}, by {result.method}: quadratic kappa", *kappas, flush=True)
