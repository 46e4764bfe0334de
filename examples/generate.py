"""Generates tokens with a decoder from litert-torch, always taking the likeliest one.

    python examples/generate.py decoder.tflite --prefill prefill_64 --count 20 1 15 207 33

The numbers are the prompt's tokens. Both signatures share one copy of the weights and one key-value cache, which
stays in the model and is updated in place.
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np

import relay_qext as qext


def shape_of(model: qext.Model, role: str) -> tuple[int, ...]:
    """The converter names each input after its signature and its role, as in `decode_tokens`."""
    return next(tensor.shape for tensor in model.inputs if tensor.name.endswith(role))


def feed(model: qext.Model, tokens: Sequence[int], first_position: int) -> list[np.ndarray]:
    """Add tokens to the cache. Padding is added too, but is masked until later tokens have replaced it."""
    _, _, count, cache_length = shape_of(model, "mask")
    if first_position + count > cache_length:
        raise SystemExit(f"the cache of {cache_length} tokens is full")
    positions = np.arange(first_position, first_position + count, dtype=np.int32)
    arrays = {
        "tokens": np.array([[*tokens, *[0] * (count - len(tokens))]], np.int32),
        "input_pos": positions,
        "mask": np.where(np.arange(cache_length) <= positions[:, None], 0, -np.inf).astype(np.float32)[None, None],
    }
    return model.run({x.name: array for x in model.inputs for role, array in arrays.items() if x.name.endswith(role)})


def generate(prefill: qext.Model, decode: qext.Model, prompt: Sequence[int], count: int) -> Iterator[int]:
    prefill.reset()
    *context, token = prompt
    chunk = shape_of(prefill, "tokens")[1]
    for start in range(0, len(context), chunk):
        feed(prefill, context[start : start + chunk], start)
    for position in range(len(context), len(context) + count):
        (logits,) = feed(decode, [token], position)
        token = int(logits.argmax())
        yield token


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Generate tokens with a decoder.")
    parser.add_argument("model", help="a .tflite file")
    parser.add_argument("prompt", type=int, nargs="+", help="its tokens")
    parser.add_argument("--prefill", default="prefill_64", help="the signature that reads the prompt")
    parser.add_argument("--count", type=int, default=16, help="how many tokens to generate")
    arguments = parser.parse_intermixed_args(words)

    model = qext.compile(arguments.model, signature=[arguments.prefill, "decode"], carry=True)
    prefill, decode = model.signatures.values()
    print(*generate(prefill, decode, arguments.prompt, arguments.count))


if __name__ == "__main__":
    main()
