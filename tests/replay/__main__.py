"""Compile every real model for several targets at two commits, and compare the generated code."""

import argparse
import gzip
import hashlib
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The flags of `tvmc compile` for each target. Code for another architecture is standalone, which needs no linker.
# LLVM IR is not recorded, since its text differs from one compile to the next.
TARGETS = {
    "avx512-vnni": "--target 'llvm -mcpu=cascadelake' --dump-code tir,asm",
    "avx2": "--target 'llvm -mcpu=haswell' --dump-code asm",
    "neon": "--target 'llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76' -f standalone --dump-code asm",
    "cortex-m4": "--target 'llvm -mtriple=thumbv7em-none-eabihf -mcpu=cortex-m4' -f standalone --dump-code asm",
    "c": "--target c -f standalone --cross-compiler-options=-M",  # the source is all that is compared
    "opencl": "--target opencl",
    "cuda": "--target cuda",
}


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.replay", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="NAME", help="keep the models whose path holds one of these")
    parser.add_argument("--base", default="HEAD", help="the commit to compare with (default: HEAD)")
    parser.add_argument("--new", help="the other commit (default: the working tree)")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="a folder (default: $QEXT_MODELS)")
    parser.add_argument("--target", action="append", choices=TARGETS, help="repeatable (default: all)")
    parser.add_argument("--records", type=Path, default=ROOT / "build/replay", help="where the code is kept")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes (default: 2)")
    arguments = parser.parse_args(argv)
    found = sorted(Path(arguments.models).resolve().rglob("*.tflite")) if arguments.models else []
    arguments.models = [path for path in found if any(word in str(path) for word in arguments.words or [""])]
    if not arguments.models:
        parser.error("no model matches; set QEXT_MODELS or --models to a folder of .tflite files")
    return arguments


def snapshot(commit, records):
    """A folder with a copy of the package. It is named by the copy's content, so its records never go stale."""
    draft = records.resolve() / f"draft-{os.getpid()}"
    draft.mkdir(parents=True)
    if commit is None:
        shutil.copytree(ROOT / "relay_qext", draft / "relay_qext", ignore=shutil.ignore_patterns("__pycache__"))
    else:
        tar = subprocess.run(["git", "archive", commit, "relay_qext"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "x"], cwd=draft, input=tar.stdout, check=True)
    files = sorted((str(path.relative_to(draft)), path.read_bytes()) for path in draft.rglob("*") if path.is_file())
    folder = draft.with_name(hashlib.sha256(repr(files).encode()).hexdigest()[:12])
    shutil.copytree(draft, folder, dirs_exist_ok=True)
    shutil.rmtree(draft)
    return folder


def record(folder, pairs, workers):
    """The file of generated code for each pair of a model and a target. Only the missing ones are compiled."""
    environment = Path(sys.prefix).name.lstrip(".")  # each host has a virtual environment of its own
    paths = [folder / f"{model.parent.name}.{model.stem}.{target}.{environment}.gz" for model, target in pairs]
    jobs = [
        json.dumps([str(model), shlex.split(TARGETS[target]), str(path)]) + "\n"
        for (model, target), path in zip(pairs, paths, strict=True)
        if not path.exists()
    ]

    def work(share):
        command, variables = [sys.executable, Path(__file__).with_name("record.py")], {"PYTHONPATH": str(folder)}
        subprocess.run(command, input="".join(share), text=True, env=os.environ | variables, check=True)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, filter(None, (jobs[first::workers] for first in range(workers)))))
    return paths


def first_difference(old, new):
    old_lines, new_lines = (gzip.decompress(path.read_bytes()).decode().splitlines() for path in (old, new))
    for number, (before, after) in enumerate(itertools.zip_longest(old_lines, new_lines, fillvalue="(the end)"), 1):
        if before != after:
            return f"line {number}\n  - {before.strip()[:200]}\n  + {after.strip()[:200]}\n  zdiff {old} {new}"
    return None


def main(argv=None):
    arguments = parse_arguments(argv)
    pairs = list(itertools.product(arguments.models, arguments.target or TARGETS))
    folders = [snapshot(commit, arguments.records) for commit in (arguments.base, arguments.new)]
    old, new = (record(folder, pairs, arguments.jobs) for folder in folders)
    differences = {pair: text for pair, text in zip(pairs, map(first_difference, old, new), strict=True) if text}
    for (model, target), difference in differences.items():
        print(f"{model.stem} for {target} differs at {difference}")
    print(f"{len(pairs) - len(differences)} of {len(pairs)} compilations give the same code")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
