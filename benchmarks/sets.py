"""What is timed: sets of models by file name without `.tflite`, and the rows of the report."""

from dataclasses import dataclass

SETS = {
    "convolutional": (
        "mlperf_tiny_kws_int8",
        "mlperf_tiny_vww_int8",
        "mlperf_tiny_resnet8_int8",
        "mobilenet_v2_224_int8",
        "mobilenet_v2_224_uint8",
        "ssd_mobilenet_v3_int8",
        "movenet_lightning_int8",
        "sscma_yolo_192_int8",
        "unet_prisma_256_int8",
    ),
    "audio": (
        "mlperf_tiny_anomaly_int8",
        "dtln_lstm_int8",
        "mnist_lstm_int8",
        "rnnoise_gru_int8",
        "wakeword_okay_nabu_streaming_int8",
        "kws_ds_cnn_small_int16x8",
    ),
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


@dataclass(frozen=True)
class Row:
    title: str
    models: tuple[str, ...]
    threads: int = 1
    on_relay: bool = False


ROWS = (
    Row("Convolutional, one thread", SETS["convolutional"]),
    Row("Convolutional, two threads", SETS["convolutional"], threads=2),
    Row("Convolutional, one thread, Relay host", SETS["convolutional"], on_relay=True),
    Row("Audio and recurrent, one thread", SETS["audio"]),
)
