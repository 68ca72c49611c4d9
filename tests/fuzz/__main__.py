"""Fuzz a reader: `python -m tests.fuzz svmlight|model|libsvm --minutes 10`. Needs Linux."""

import argparse
import importlib
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("target", choices=["svmlight", "model", "libsvm"])
parser.add_argument("--minutes", type=float, default=10, help="of CPU time")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="where failures go")
options = parser.parse_args()

os.environ.update(NUMBA_BOUNDSCHECK="1", OMP_NUM_THREADS="1")  # read when the libraries load

from tests.fuzz.runner import fuzz  # noqa: E402

target = importlib.import_module(f"tests.fuzz.{options.target}")
sys.exit(fuzz(target, options.minutes * 60, options.seed, options.out / options.target))
