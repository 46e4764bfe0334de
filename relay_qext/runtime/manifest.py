"""What a compiled model says about itself: the contents of an archive's `mod.json`.

A CPU's code is two C functions over two buffers, each aligned to 64 bytes. `support/` wraps them for their callers.

    qext_model(arena, constants)              one inference
    qext_model_step(arena, constants, &index) only `steps[index]`, for profiling

In an archive of format 1 they are TVM functions instead, `qext_run` and `qext_run_step`, and need that TVM's runtime.

The arena is one block of memory that holds the inputs, outputs, state and every intermediate tensor.
A run may overwrite the inputs, and leaves the new state in place.

A model that can fail has a `status`, which is 0 after a good run. After any other, the outputs mean nothing and the
state is as it was before. Loops end with the status `UNFINISHED` once their work passes the `work_limit`, unless that
is 0.

For OpenCL and CUDA the code is the source of kernels over the same two buffers, and a run is the `launches`, in order.
"""

from dataclasses import dataclass

__all__ = [
    "ALIGNMENT",
    "ARENA",
    "CONSTANTS",
    "DEFAULT_ARITHMETIC",
    "EXACT_DIVISION",
    "FIRST_FAILURE",
    "MODEL_FUNCTION",
    "MODEL_STEP_FUNCTION",
    "RUN_FUNCTION",
    "STEP_FUNCTION",
    "SUBNORMALS",
    "TENSOR_CORES",
    "UNFINISHED",
    "Launch",
    "Manifest",
    "Slot",
    "Step",
    "TensorInfo",
]

ALIGNMENT = 64  # of the arena and of the constants
MODEL_FUNCTION, MODEL_STEP_FUNCTION = "qext_model", "qext_model_step"
RUN_FUNCTION = "qext_run"
STEP_FUNCTION = "qext_run_step"

DEFAULT_ARITHMETIC = "reference"

# The buffers into which an argument of a launch may point.
ARENA = "arena"
CONSTANTS = "constants"

# Values of the status. 1 is left out, since a standalone library returns it for an unusable arena.
UNFINISHED = -1
FIRST_FAILURE = 2

# Device features that are not OpenCL extensions. Error messages quote them.
EXACT_DIVISION = "correctly rounded float32 division"
SUBNORMALS = "subnormal float32 values"
TENSOR_CORES = "the int8 tensor cores of sm_80"


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. `scale` and `zero_point` are None for plain tensors, and tuples when per channel."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None


@dataclass(frozen=True)
class Slot:
    """A tensor's place in the arena. A state's initial value lies in the constants, at `initial_offset`."""

    tensor: TensorInfo
    offset: int
    initial_offset: int | None = None


@dataclass(frozen=True)
class Step:
    """One kernel call: the layer of the user's model that it computes, and how."""

    layer: str
    kernel: str
    tuned: bool
    multiply_adds: int


@dataclass(frozen=True)
class Launch:
    """One step on a device, over a one-dimensional grid.

    OpenCL calls `function(arena, constants, table)`, and CUDA passes the address of each of `arguments`.
    """

    function: str
    groups: int
    group_size: int
    table: int = 0  # the constants, read as int32, list the offsets of the step's tensors from this index on
    arguments: tuple[tuple[str, int], ...] = ()  # a buffer, and an offset in it
    may_start_early: bool = False  # the kernel itself awaits the earlier ones, as CUDA's dependent launches do


@dataclass(frozen=True)
class Manifest:
    host: str  # the TVM that compiled it: "relax" or "relay"
    target: str  # as a user would type it
    architecture: str  # the first part of the target triple, such as "x86_64" or "aarch64"
    cpu_features: tuple[str, ...]  # the instructions that the code may use, as /proc/cpuinfo names them
    arena_bytes: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]
    steps: tuple[Step, ...]
    launches: tuple[Launch, ...] = ()  # on a device, one for each step
    device_features: tuple[str, ...] = ()  # what the code needs: OpenCL extensions, and the features named above
    status: Slot | None = None  # one int32
    failures: tuple[str, ...] = ()  # the layer and the cause, for each status from FIRST_FAILURE on
    work_limit: Slot | None = None  # one int32, which the code only reads
    arithmetic: str = DEFAULT_ARITHMETIC  # names the runtime whose bytes the code gives
    signature: str | None = None  # the key that it was compiled for, if one was given
    needs_tvm: bool = False  # the code is TVM functions, which only the runtime of `host` can call

    @property
    def kind(self) -> str:
        """The target's kind, such as "llvm" or "cuda"."""
        return self.target.partition(" ")[0]
