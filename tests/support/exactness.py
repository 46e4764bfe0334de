"""Comparing our builds with the interpreter."""

import zlib
from dataclasses import replace
from unittest import mock

import numpy as np

import relay_qext as qext
from relay_qext.backend import Capability
from relay_qext.backend.cpu.machines import MACHINES
from relay_qext.kernel.microcontroller.selection import Microcontroller
from relay_qext.target.parsing import parse_target
from tests.support.guard_pages import guarded
from tests.support.oracle import random_inputs, run_reference

CANONICAL = "llvm"  # no CPU is named, so nothing is tuned
SMALL_TARGET = "llvm -mtriple=thumbv7em-none-eabihf -mcpu=cortex-m4"
FLOAT_TOLERANCE = 1e-4
EVERY_SET_NAME = [machine.name for machine in MACHINES if not isinstance(machine, Microcontroller)]
CORE_NAMES = [machine.name for machine in MACHINES if isinstance(machine, Microcontroller)]
SET_NAMES = ["avx512-vnni", "avx512", "avx2"]  # enough for what does not depend on a tile's shape


def seeded_feeds(content, count=3, seed=1):
    rng = np.random.default_rng(seed)
    return [random_inputs(content, rng) for _ in range(count)]


def assert_same(actual, expected):
    """Lists of outputs. Integers must be equal, and floats within the relative L2 error that the docs promise."""
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        error = np.linalg.norm(ours[finite].astype(float) - theirs[finite])
        assert error <= FLOAT_TOLERANCE * np.linalg.norm(theirs[finite].astype(float))


def assert_runs_like_interpreter(run, content, feeds=None):
    feeds = feeds or seeded_feeds(content)
    for feed, expected in zip(feeds, run_reference(content, feeds), strict=True):
        assert_same(run(*feed), expected)


def assert_three_ways(content, feeds=None, instruction_set=None, guard=False):
    """The interpreter, the canonical form and the tuned kernels agree. Returns the tuned model.

    With `guard`, its tensors touch guard pages, on a side that the file's checksum picks.
    """

    def build():
        return compile_for_set(content, instruction_set) if instruction_set else qext.compile(content)

    tuned = guarded(build, at_end=zlib.crc32(content) % 3 > 0) if guard else build()
    for model in qext.compile(content, CANONICAL), tuned:
        assert_runs_like_interpreter(model.run, content, feeds)
    return tuned


def assert_refused_or_consistent(content, feeds=None):
    """For a file without a reference. Returns our error, or None if the tuned and canonical builds run and agree."""
    try:
        tuned, canonical = qext.compile(content), qext.compile(content, CANONICAL)
    except qext.Error as error:
        assert len(str(error).splitlines()) == 1, error
        return error
    for feed in feeds or seeded_feeds(content):
        assert _outcome(tuned, feed) == _outcome(canonical, feed)
    return None


def _outcome(model, feed):
    """The bytes of a run's outputs, or the reason why it failed."""
    try:
        return [output.tobytes() for output in model.run(*feed)]
    except qext.RunError as error:
        return str(error)


def runs_natively(name):
    here = parse_target(None)
    return machine(name).features <= here.features | {here.architecture}


def instruction_set(name):
    return machine(name).instructions


def compile_for_set(content, name, arithmetic="reference"):
    """A model for this machine, tiled and packed for one instruction set: through its twin if the CPU lacks it."""
    instructions = instruction_set(name) if runs_natively(name) else instruction_set(name).twin()
    tuned_for = replace(machine(name), instructions=instructions)
    with mock.patch("relay_qext.backend.cpu.backend.machine_for", return_value=tuned_for):
        return qext.compile(content, arithmetic=arithmetic)


def compile_as_for_small_core(source, arithmetic="reference"):
    """A model for this machine, from canonical forms and the rewrites that a microcontroller takes."""
    with mock.patch("relay_qext.backend.cpu.backend.CpuBackend.capabilities", Capability.CPU | Capability.SMALL_CORE):
        return qext.compile(source, CANONICAL, arithmetic=arithmetic)


def kernel_names(model):
    return [step.kernel for step in model.manifest.steps]


def machine(name):
    return next(machine for machine in MACHINES if machine.name == name)
