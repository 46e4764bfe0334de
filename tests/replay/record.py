"""Compiles models with whichever `relay_qext` is importable, and saves the generated code as text.

It runs as a script beside any commit's package, so it uses nothing of that package but the command line.
Each line of standard input is a job: a JSON list of the model, the flags of `tvmc compile` and the file to write.
"""

import contextlib
import gzip
import hashlib
import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from relay_qext.driver.cli import main

TEXT_MEMBERS = (".json", ".h", ".c", ".cl", ".cu")


def generated_code(model, flags):
    """The dumps, the archive's text and a digest of its constants, or else the reason why the model is refused."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as complaint:
        archive = Path(folder, "model.tar")
        if main(["compile", model, "-o", str(archive), *flags]):
            return complaint.getvalue()
        sections = {dump.name: dump.read_text() for dump in Path(folder).glob("model.tar.*")}
        with tarfile.open(archive) as tar:
            for member in tar:
                content = tar.extractfile(member).read()
                if member.name.endswith(TEXT_MEMBERS):
                    sections[member.name] = content.decode()
                elif member.name == "mod.params":
                    sections[member.name] = hashlib.sha256(content).hexdigest()
    return "".join(f"==== {name}\n{sections[name]}\n" for name in sorted(sections))


if __name__ == "__main__":
    for line in sys.stdin:
        model, flags, destination = json.loads(line)
        draft = Path(f"{destination}.draft")
        draft.write_bytes(gzip.compress(generated_code(model, flags).encode(), compresslevel=1))
        draft.replace(destination)
