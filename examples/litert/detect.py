"""An object detector written for LiteRT. Import from `relay_qext.interpreter` instead, and it prints the same.

    python examples/litert/detect.py MODEL.tflite IMAGE.npy

The model is a uint8 SSD that ends in TFLite_Detection_PostProcess. The image is uint8 RGB, and fits in its input.
"""

import argparse

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the objects in an image.")
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("--threshold", type=float, default=0.4, help="the least score to print")
    arguments = parser.parse_args()

    interpreter = Interpreter(model_path=arguments.model)
    interpreter.allocate_tensors()
    image_input = interpreter.get_input_details()[0]
    _, height, width, _ = image_input["shape"]

    # The image goes straight into the input's corner. No view may be kept while the model runs.
    image, canvas = np.load(arguments.image), interpreter.tensor(image_input["index"])
    canvas().fill(0)
    canvas()[0, : image.shape[0], : image.shape[1]] = image
    interpreter.invoke()

    boxes, classes, scores, count = (interpreter.tensor(out["index"])()[0] for out in interpreter.get_output_details())
    for number in range(int(count)):
        if scores[number] >= arguments.threshold:
            top, left, bottom, right = np.round(boxes[number] * [height, width, height, width]).astype(int)
            print(f"class {classes[number]:.0f} ({scores[number]:.3f}) from ({left}, {top}) to ({right}, {bottom})")


if __name__ == "__main__":
    main()
