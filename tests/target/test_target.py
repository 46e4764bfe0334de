import pytest
import tvm

import relay_qext as qext
from relay_qext.backend.cpu.machines import machine_for
from relay_qext.target import this_cpu
from relay_qext.target.parsing import parse_target

X86 = "llvm -mtriple=x86_64-linux-gnu"
HASWELL = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (X86, None),
        (f"{X86} -mcpu=haswell", "avx2"),
        (f"{X86} -mcpu haswell -mattr=+avxvnni", "avx-vnni"),
        (f"{X86} -mcpu=cascadelake", "avx512-vnni"),
        (f"{X86} -mcpu=icelake-server", "avx512-vbmi"),
        (f"{X86} -mcpu=cascadelake -mattr=-avx512vnni", "avx512"),
        ('{"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "znver3"}', "avx2"),
        (HASWELL, "avx2"),
        (tvm.target.Target(HASWELL), "avx2"),
    ],
    ids=str,
)
def test_target_selects_its_instruction_set(target, expected):
    assert getattr(machine_for(parse_target(target)), "name", None) == expected


def test_no_target_is_this_cpu():
    assert parse_target(None).features == parse_target("llvm -mcpu=native").features
    assert set(parse_target(None).cpu_flags) <= this_cpu.features()
    assert ("avx2" in parse_target(None).cpu_flags) == ("avx2" in this_cpu.features())


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (f"{X86} -mcpu=cascadelak", "'cascadelak'.*did you mean 'cascadelake'"),
        (f"{X86} -mattr=+avx3", r"'\+avx3'"),
        ("lvm", "'lvm'.*did you mean 'llvm'"),
        ("llvm -mtriple=abacus-linux", "abacus"),
        ("llvm -colour=red", "colour"),
        ("llvm -fast-math", "fast-math"),
        ("", "cannot read"),
        ("{", "cannot read"),
    ],
)
def test_a_wrong_target_is_named(target, message):
    with pytest.raises(qext.TargetError, match=message):
        parse_target(target)
