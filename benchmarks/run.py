"""Runs the benchmarks, and prints their results as Markdown.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/run.py DATA_FOLDER [PART ...]
"""

import argparse
import importlib
from pathlib import Path

PARTS = {
    "named": "networks",
    "instruction_sets": "networks",
    "drawn": "networks",
    "starting": "overheads",
    "choosing": "overheads",
    "commands": "overheads",
    "predicting": "overheads",
    "accuracy": "formulas",
    "speed": "formulas",
    "idioms": "functions",
    "calling": "functions",
    "measured": "spectra",
    "sums": "spectra",
    "maps": "spectra",
    "coverage": "inference",
    "profiles": "inference",
    "equations": "odes",
    "subjects": "odes",
    "defaults": "tables",
    "intervals": "tables",
    "collections": "forecasts",
    "series": "forecasts",
    "updates": "signals",
    "deep": "deep",
    "deep_drawn": "deep",
    "fashion": "deep",
    "taggers": "tagging",
    "jax_engine": "networks",
    "tenfold": "growth",
    "streaming": "scale",
    "cluster": "scale",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        getattr(importlib.import_module(PARTS[part]), part)(arguments.data_folder)
