"""A streaming keyword spotter written for LiteRT. Import from `relay_qext.interpreter` instead, and it prints the same.

    python examples/litert/spot_keywords.py MODEL.tflite SOUND.wav...

The int8 model takes the log spectrum of one frame at a time, and remembers the earlier ones in its variable tensors.
A sound is 16-bit mono.
"""

import argparse
import wave
from collections.abc import Iterator

import numpy as np
from ai_edge_litert.interpreter import Interpreter

FRAME_SECONDS = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description="Print when the likeliest keyword changes.")
    parser.add_argument("model")
    parser.add_argument("sounds", nargs="+")
    arguments = parser.parse_args()

    with open(arguments.model, "rb") as file:
        interpreter = Interpreter(model_content=file.read())
    interpreter.allocate_tensors()
    (frame_input,), (score_output,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = frame_input["quantization"]

    for path in arguments.sounds:
        interpreter.reset_all_variables()
        previous = None
        for number, spectrum in enumerate(log_spectra(path, frame_input["shape"][-1])):
            frame = np.clip(np.round(spectrum / scale) + zero_point, -128, 127).astype(np.int8)
            interpreter.set_tensor(frame_input["index"], frame.reshape(frame_input["shape"]))
            interpreter.invoke()
            scores = interpreter.get_tensor(score_output["index"]).ravel()
            if scores.argmax() != previous:
                previous = scores.argmax()
                print(f"{path} at {number * FRAME_SECONDS:.2f} s: keyword {previous}, score {scores.max()}")


def log_spectra(path: str, bands: int) -> Iterator[np.ndarray]:
    with wave.open(path) as sound:
        length = int(sound.getframerate() * FRAME_SECONDS)
        while len(samples := np.frombuffer(sound.readframes(length), "<i2")) == length:
            magnitudes = np.abs(np.fft.rfft(samples / 32768 * np.hanning(length)))
            yield np.log([band.mean() + 1e-3 for band in np.array_split(magnitudes, bands)])


if __name__ == "__main__":
    main()
