"""Each program in examples/litert prints the same after only its import is changed."""

import wave

import numpy as np
import pytest

from tests.interpreter import models
from tests.support.documentation import ROOT

EXAMPLES = {
    "classify": (models.classifier, ["0.npy", "1.npy", "2.npy", "--threads", "2"]),
    "detect": (models.detector, ["0.npy"]),
    "spot_keywords": (models.keyword_spotter, ["0.wav", "1.wav"]),
}


@pytest.fixture
def media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(3):
        np.save(f"{number}.npy", rng.integers(0, 256, (7, 8, 3), np.uint8))
        with wave.open(f"{number}.wav", "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            tones = np.sin(np.cumsum(np.repeat(rng.uniform(0, np.pi, 20), 400)))
            sound.writeframes((tones * 20000).astype("<i2").tobytes())


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_output_is_the_same(name, media, tmp_path, monkeypatch, capsys, jobs):
    build, arguments = EXAMPLES[name]
    (tmp_path / "model.tflite").write_bytes(build())
    monkeypatch.setattr("sys.argv", [name, "model.tflite", *arguments])

    def output_of(program):
        exec(program, {"__name__": "__main__"})
        return capsys.readouterr().out.splitlines()

    program = (ROOT / "examples" / "litert" / f"{name}.py").read_text()
    expected = output_of(program)
    assert len({line.partition(" ")[2] for line in expected}) >= 3
    assert output_of(program.replace("from ai_edge_litert.", "from relay_qext.")) == expected
    assert jobs == ["describe", "compile"]
