"""Compiles models into archives, each once for all thread counts. As a program, it does so for another TVM."""

import argparse
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import relay_qext as qext
from benchmarks.peers import Subject
from benchmarks.timing import timed_compile
from relay_qext.runtime import Model


@dataclass(frozen=True)
class Archives:
    """A folder with an archive for each subject, and beside it the seconds that compiling took."""

    folder: Path
    target: str | None

    def load(self, subject: Subject, threads: int) -> tuple[Model, float]:
        self.compile(subject)
        return qext.load(self._path(subject, "tar"), threads), float(self._path(subject, "seconds").read_text())

    def compile(self, subject: Subject) -> None:
        if not self._path(subject, "seconds").exists():
            model, seconds = timed_compile(subject, self.target)
            self.folder.mkdir(exist_ok=True)
            model.save(self._path(subject, "tar"))
            self._path(subject, "seconds").write_text(str(seconds))

    def compile_with(self, python: str, subjects: Iterable[Subject]) -> None:
        """The two hosts cannot share a process."""
        command = [python, "-m", __spec__.name, str(self.folder), *([f"--target={self.target}"] if self.target else [])]
        for subject in subjects:
            command += ["--subject", str(subject.path), subject.signature or ""]
        subprocess.run(command, check=True)

    def _path(self, subject: Subject, extension: str) -> Path:
        return self.folder / f"{subject.name}.{extension}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target")
    parser.add_argument("--subject", nargs=2, action="append", metavar=("FILE", "SIGNATURE"), required=True)
    arguments = parser.parse_args()
    for path, signature in arguments.subject:
        Archives(arguments.folder, arguments.target).compile(Subject(Path(path), signature or None))


if __name__ == "__main__":
    main()
