"""The benchmark gives a decoder's peers the same work as it gives us."""

import numpy as np

from benchmarks.bandwidth import bytes_to_read
from benchmarks.peers import LITERT_PEERS, Subject
from benchmarks.timing import sample_inputs, timed_compile
from tests.support.decoder import CACHE_LENGTH, VOCABULARY, WIDTH, tiny_decoder


def test_both_sides_carry_a_decoders_cache(tmp_path):
    subject = Subject(tmp_path / "decoder.tflite", "decode")
    subject.path.write_bytes(tiny_decoder())
    assert bytes_to_read(subject) == 4 * WIDTH * (3 * WIDTH + VOCABULARY + 2 * CACHE_LENGTH)
    model, _ = timed_compile(subject)
    inputs = {tensor.name: array for tensor, array in zip(model.inputs, sample_inputs(model), strict=True)}
    peers = [peer(subject, inputs, 1) for peer in LITERT_PEERS.values()]
    model.reset()
    for position in range(3):
        arrays = np.int32([[position + 7]]), np.int32([position]), inputs["decode_mask"]
        (expected,) = model.run(*arrays)
        for run in peers:
            np.testing.assert_allclose(run(*arrays), [expected.ravel()], atol=1e-4)
