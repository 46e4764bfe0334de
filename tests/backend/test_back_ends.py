"""The same bytes from 32-bit Arm, RISC-V, a bare Cortex-M and plain C."""

import pytest
from tvm.target import codegen

from tests.support.cases import draw
from tests.support.cross import Platform
from tests.support.documentation import ROOT
from tests.support.real_models import EXHAUSTIVE, needs_real_models, real_model

STRICT_C = (
    "cc -std=c11 -O2 -march=native -ffp-contract=fast -Wall -Wextra -Wpedantic -Werror "
    "-fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all"
)


def _cortex_m(cpu, unit, board):
    return Platform(
        f"llvm -mtriple=thumbv7em-none-eabihf -mcpu={cpu}",
        f"arm-none-eabi-gcc -mcpu={cpu} -mfloat-abi=hard -mfpu={unit}",
        f"qemu-system-arm -M {board} -display none -serial none -monitor none -semihosting -kernel",
        (ROOT / "examples/firmware/startup.c").read_text(),
        "--specs=rdimon.specs -Wl,--section-start=.vectors=0",
    )


PLATFORMS = {
    "arm": Platform(
        "llvm -mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a7", "arm-linux-gnueabihf-gcc", "qemu-arm -cpu cortex-a7"
    ),
    "riscv64": Platform(
        "llvm -mtriple=riscv64-linux-gnu -mcpu=generic-rv64 -mattr=+m,+a,+f,+d,+c -mabi=lp64d",
        "riscv64-linux-gnu-gcc",
        "qemu-riscv64",
    ),
    "cortex-m4": _cortex_m("cortex-m4", "fpv4-sp-d16", "mps2-an386"),
    "c": Platform("c", STRICT_C, linking="", library_suffix=".c"),
}
REPRESENTATIVE = """
    conv__int8_3_to_17_stride2 dense__int16_per_channel binary__add_int8_ties concat__uint8_rescaled_ties
    activation__softmax_int8
"""
FAMILIES = """
    activation__logistic_int16 activation__tanh_int8 activation__softmax_int16 activation__hard_swish_uint8
    activation__leaky_relu_int16 activation__prelu_int8 binary__sub_int16_same_shape binary__mul_int8_scalar_ties
    control_flow__state_in_a_branch_in_a_loop conv__uint8_groups2_dilation2_valid conv__depthwise_int8_17_stride2
    conv__transpose_int8_3_to_17 dense__uint8_ties dense__dynamic_range_asymmetric detection__fast_uint8
    elementwise__div_int8 elementwise__squared_difference_int8 elementwise__comparisons_int8
    elementwise__floor_division_int16 elementwise__shift_and_xor_int16 elementwise__roots_and_log_int16
    embedding__dynamic_range indexing__gathers_int8 lstm__seq_time_major_full_both_clips matmul__int8_broadcast_adj_x
    movement__slices_int8 pad__int8 pool__average_int8_same pool__max_uint8_valid_relu6 quantize__int16_to_int8
    recurrent__svdf_int8_ties recurrent__basic_lstm_uint8 reduce__mean_int8_spatial reduce__prod_int8
    reduce__log_softmax_and_l2_int8 resize__bilinear_int8_half_pixel resize__bilinear_uint8_half_pixel
    detection__suppression_ties
"""
MODELS = ("mlperf_tiny_kws_int8", "mlperf_tiny_resnet8_int8", "mnist_lstm_int8")

exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="set QEXT_EXHAUSTIVE=1 for every family and the real models")


@pytest.fixture(params=PLATFORMS)
def platform(request):
    if request.param == "riscv64" and "riscv64" not in map(str, codegen.llvm_get_targets()):
        pytest.skip("this TVM's LLVM has no RISC-V back end")
    PLATFORMS[request.param].require()
    return PLATFORMS[request.param]


def test_representative_operators(platform):
    platform.assert_exact({name: draw(name) for name in REPRESENTATIVE.split()})


@exhaustive
def test_every_quantized_family(platform):
    platform.assert_exact({name: draw(name) for name in FAMILIES.split()})


@exhaustive
@needs_real_models
def test_real_models(platform):
    platform.assert_exact({name: real_model(name).read_bytes() for name in MODELS})
