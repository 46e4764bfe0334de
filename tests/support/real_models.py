"""The published models in the folder that QEXT_MODELS names."""

import csv
import os
from pathlib import Path

import pytest
import tflite

from benchmarks.sets import SETS

FOLDER = os.environ.get("QEXT_MODELS")
EXHAUSTIVE = bool(os.environ.get("QEXT_EXHAUSTIVE"))  # also what takes too long for every run
needs_real_models = pytest.mark.skipif(not FOLDER, reason="set QEXT_MODELS to a folder of real models")

CORE_MODELS = SETS["core"]


def real_model(name):
    return Path(FOLDER, f"{name}.tflite")


def model_names(folder=FOLDER, under=""):
    return sorted(path.stem for path in Path(folder, under).glob("*.tflite")) if folder else []


def estimated_seconds(folder=FOLDER):
    """Processor time to verify each model: compiling goes by operators, and interpreting by multiply-adds."""
    manifest, multiply_adds = Path(folder or "", "manifest.tsv"), {}
    if folder and manifest.exists():
        rows = csv.DictReader(manifest.read_text().splitlines(), delimiter="\t")
        multiply_adds = {row["name"]: int(row["macs"]) for row in rows}
    seconds = {}
    for name in model_names(folder):
        model = tflite.Model.GetRootAs(Path(folder, f"{name}.tflite").read_bytes())
        operators = sum(model.Subgraphs(index).OperatorsLength() for index in range(model.SubgraphsLength()))
        seconds[name] = 0.5 + 0.3 * operators + 2e-8 * multiply_adds.get(f"{name}.tflite", 0)
    return seconds


def affordable_models(seconds, budget):
    """The core models, and then the cheapest of the others while the budget lasts."""
    chosen, spent = [], 0
    for name in sorted(seconds, key=lambda name: (name not in CORE_MODELS, seconds[name], name)):
        spent += seconds[name]
        if name in CORE_MODELS or spent <= budget:
            chosen.append(name)
    return chosen
