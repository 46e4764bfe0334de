"""What is timed: sets of models, and the rows of the report.

A model is its path in the folder of models without `.tflite`, and after a colon the signature, if one is chosen.
"""

from dataclasses import dataclass

_DECODERS = "modern/decoder_int8_weights", "modern/decoder_int4_weights", "modern/decoder_int4_blockwise"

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
    "other-convolutional": (
        "dcgan_generator_int8",
        "deeplab_v3_mnv2_dm05_uint8",
        "hps_presence_tiled_int8",
        "kws_cnn_large_int8",
        "micro_speech_int8",
        "mlperf_tiny_streaming_wakeword_int8",
        "mobilenet_v1_025_128_int8",
        "mobilenet_v1_025_128_uint8",
        "mobilenet_v2_224_pytorch_nchw_int8",
        "mobilenet_v3_minimalistic_seg_int8",
        "ssd_mobilenet_v1_postprocess_uint8",
        "yamnet_with_frontend_int8",
        "yolo_face_int8",
    ),
    "audio": (
        "mlperf_tiny_anomaly_int8",
        "dtln_lstm_int8",
        "mnist_lstm_int8",
        "rnnoise_gru_int8",
        "wakeword_okay_nabu_streaming_int8",
        "kws_ds_cnn_small_int16x8",
    ),
    "float-convolutional": (
        "mlperf_tiny_resnet8_float32",
        "mobilenet_v1_025_224_float32",
        "hand_recrop_prelu_float32",
        "blazeface_short_range_float16",
    ),
    "float-activations": (
        "modern/minilm_2_layers_dynamic_range",
        "modern/minilm_2_layers_weight_only",
        "modern/whisper_tiny_encoder_dynamic_range",
        *(f"{decoder}:prefill_64" for decoder in _DECODERS),
    ),
    "decoding": tuple(f"{decoder}:decode" for decoder in _DECODERS),
    "fully-integer": (
        "modern/vit_tiny_int8",
        "modern/minilm_2_layers_int8",
        "modern/convnext_atto_int8",
        "modern/efficientnet_b0_logits_int8",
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
    Row("Other convolutional, one thread", SETS["other-convolutional"]),
    Row("Audio and recurrent, one thread", SETS["audio"]),
    Row("Float convolutional, one thread", SETS["float-convolutional"]),
    Row("Float activations, one thread", SETS["float-activations"]),
    Row("Decoding one token, one thread", SETS["decoding"]),
    Row("Fully integer, one thread", SETS["fully-integer"]),
)
