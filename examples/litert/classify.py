"""An image classifier written for LiteRT. Import from `relay_qext.interpreter` instead, and it prints the same.

    python examples/litert/classify.py MODEL.tflite IMAGE.npy...

An image is uint8 RGB, of any size. All the images run as one batch.
"""

import argparse

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the likeliest classes of each image.")
    parser.add_argument("model")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()

    interpreter = Interpreter(model_path=arguments.model, num_threads=arguments.threads)
    (image_input,), (class_output,) = interpreter.get_input_details(), interpreter.get_output_details()
    _, height, width, channels = image_input["shape"]
    interpreter.resize_tensor_input(image_input["index"], [len(arguments.images), height, width, channels])
    interpreter.allocate_tensors()

    pixels = np.stack([resized(np.load(path), height, width) for path in arguments.images])
    scale, zero_point = image_input["quantization"]
    limits = np.iinfo(image_input["dtype"])
    quantized = np.clip(np.round((pixels / 127.5 - 1) / scale) + zero_point, limits.min, limits.max)
    interpreter.set_tensor(image_input["index"], quantized.astype(image_input["dtype"]))
    interpreter.invoke()

    scale, zero_point = class_output["quantization"]
    probabilities = (interpreter.get_tensor(class_output["index"]).astype(int) - zero_point) * scale
    for path, row in zip(arguments.images, probabilities, strict=True):
        best = np.argsort(-row, kind="stable")[:3]
        print(f"{path}:", ", ".join(f"class {label} ({row[label]:.3f})" for label in best))


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    rows, columns = np.arange(height) * image.shape[0] // height, np.arange(width) * image.shape[1] // width
    return image[rows][:, columns]


if __name__ == "__main__":
    main()
