"""Models the tuned kernels' inner loops with llvm-mca, for CPUs that cannot be timed here.

For each loop it prints the instructions and modelled cycles per multiply-add, the registers that it moves to or from
the stack, and its modelled speed as a share of what the core's multipliers alone would allow.
"""

import argparse
import re
import shutil
import subprocess

import numpy as np

from relay_qext import op
from relay_qext.backend.cpu.machines import machine_for
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from relay_qext.graph import Array, Graph, TensorType
from relay_qext.host.writer import write_module
from relay_qext.target.parsing import parse_target

CPUS = {
    "x86_64-linux-gnu": ("znver3", "alderlake", "skylake-avx512", "cascadelake"),
    "aarch64-linux-gnu": ("cortex-a53", "cortex-a76", "neoverse-v1"),
    "thumbv7em-none-eabi": ("cortex-m4", "cortex-m7"),
    "thumbv8.1m.main-none-eabi": ("cortex-m55",),
}
# The kernel's height and width, and whether it is depthwise.
LAYERS = {"1x1": (1, False), "3x3": (3, False), "depthwise 3x3": (3, True)}
_CHANNELS, _SIZE, _ITERATIONS = 256, 60, 100

# Products in one instruction, for each 16 bytes of its registers.
_PRODUCTS = {"vpmaddwd": 8, "vpdpwssd": 8, "vpdpbusd": 16, "smlal": 4, "smlal2": 4, "sdot": 16, "smmla": 32}
_PRODUCTS |= {"smlad": 2, "smlabb": 1, "vmlava.s8": 16, "vmul.i32": 4}  # Cortex-M
_WIDE_REGISTER_BYTES = {"zmm": 64, "ymm": 32}
# A label, and the lines up to a branch back to it, with no other label between.
_BRANCH = r"j\w+|b[\w.]+|(?:cbnz|le)\s+\w+,"
_LOOP = re.compile(rf"^(\.LBB\w+):[^\n]*\n((?:(?!\.LBB)[^\n]*\n)*?\s+(?:{_BRANCH})\s+\1\n)", re.MULTILINE)
# A register that is loaded from the stack or stored to it: a vector, or any register of a Cortex-M.
_SPILL = re.compile(
    r"[xyz]mm.*\((%rsp|%rbp)\)|\((%rsp|%rbp)\).*[xyz]mm|\bv?(ld|st)[\w.]+\s+([qdr]\d+|lr).*\[(sp|x29)\b"
)


def assembly_of(target: str, kernel: int, depthwise: bool) -> str:
    generator = np.random.default_rng(0)
    dumps: dict[str, str] = {}
    weights = generator.integers(-127, 128, (_CHANNELS, kernel, kernel, 1 if depthwise else _CHANNELS), np.int8)
    scales = generator.uniform(0.5, 1, _CHANNELS) / 80 / np.sqrt(weights[0].size)

    def layer(data: Array) -> Array:
        shape = {"padding": kernel // 2, "groups": _CHANNELS if depthwise else 1}
        layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
        return op.conv2d(data, weights, -128, 0, 1, scales, **shape, **layouts, output_scale=1, output_zero_point=-128)

    module = write_module(Graph.trace(layer, TensorType((1, _SIZE, _SIZE, _CHANNELS), "int8")))
    compile_standalone(module, "layer", CompileOptions(target, dump=dumps.__setitem__, dump_formats=("asm",)))
    return dumps["asm"]


def products_in(line: str) -> int:
    register_bytes = next((size for name, size in _WIDE_REGISTER_BYTES.items() if name in line), 16)
    return _PRODUCTS.get(line.split()[0], 0) * register_bytes // 16


def busiest_loop(assembly: str) -> list[str]:
    bodies = (body.replace("{vex}", "").splitlines() for _, body in _LOOP.findall(assembly))
    loops = [[line.strip() for line in body if re.match(r"\s+[a-z]", line)] for body in bodies]
    return max(loops, key=lambda loop: sum(map(products_in, loop)))


def modelled_cycles(mca: str, triple: str, cpu: str, lines: list[str], figure: str) -> float:
    command = [
        mca,
        f"-mtriple={triple}",
        f"-mcpu={cpu}",
        f"-iterations={_ITERATIONS}",
        "-all-views=false",
        "-summary-view",
    ]
    lines = [line for line in lines if line.split()[0] != "le"]  # Helium's loop end is free, and has no model
    source = "\n".join(f"{{vex}} {line}" if line.startswith("vpdp") and "ymm" in line else line for line in lines)
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return float(re.findall(rf"{figure}:\s+([\d.]+)", report)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca", help="the program; default: %(default)s")
    parser.add_argument("cpus", nargs="*", help="keep only these; default: all")
    arguments = parser.parse_args()
    mca = arguments.mca
    if not shutil.which(mca):
        parser.error(f"cannot find {mca}")
    headings = f"{'instructions/product':>22}{'cycles/product':>16}"
    print(f"{'CPU':<16}{'kernels':<14}{'layer':<15}{headings}{'spills':>8}{'of peak':>9}")
    for triple, cpus in CPUS.items():
        for cpu in (cpu for cpu in cpus if cpu in (arguments.cpus or cpus)):
            target = f"llvm -mtriple={triple} -mcpu={cpu}"
            name = getattr(machine_for(parse_target(target)), "name", "")
            for label, layer in LAYERS.items():
                loop = busiest_loop(assembly_of(target, *layer))
                # Without a fused instruction, the addition is part of the product's cost.
                multipliers = [line for line in loop if products_in(line) or line.startswith(("vpaddd", "vadd.i32"))]
                least = modelled_cycles(mca, triple, cpu, multipliers, "Block RThroughput")
                cycles = modelled_cycles(mca, triple, cpu, loop, "Total Cycles") / _ITERATIONS
                products = sum(map(products_in, loop))
                costs = f"{len(loop) / products:>22.3f}{cycles / products:>16.3f}"
                spills = len([line for line in loop if _SPILL.search(line)])
                print(f"{cpu:<16}{name:<14}{label:<15}{costs}{spills:>8}{least / cycles:>9.0%}", flush=True)


if __name__ == "__main__":
    main()
