"""The published models in the folder that QEXT_MODELS names."""

import os
from pathlib import Path

import pytest

FOLDER = os.environ.get("QEXT_MODELS")
EXHAUSTIVE = bool(os.environ.get("QEXT_EXHAUSTIVE"))  # also what takes too long for every run
needs_real_models = pytest.mark.skipif(not FOLDER, reason="set QEXT_MODELS to a folder of real models")

CORE_MODELS = (
    "mlperf_tiny_anomaly_int8",
    "mlperf_tiny_kws_int8",
    "mlperf_tiny_resnet8_int8",
    "mlperf_tiny_vww_int8",
    "mnist_per_channel_fc_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_uint8",
)


def real_model(name):
    return Path(FOLDER, f"{name}.tflite")
