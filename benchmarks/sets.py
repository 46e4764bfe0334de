"""The models that are timed together, by file name without `.tflite`."""

SETS = {
    "core": (
        "mlperf_tiny_anomaly_int8",
        "mlperf_tiny_kws_int8",
        "mlperf_tiny_resnet8_int8",
        "mlperf_tiny_vww_int8",
        "mnist_per_channel_fc_int8",
        "mobilenet_v2_224_int8",
        "mobilenet_v2_224_uint8",
    ),
}
