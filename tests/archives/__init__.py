"""One archive of each format version for each host, and the interpreter's results for it."""

from pathlib import Path

from relay_qext.host import runtime as host

FOLDER = Path(__file__).parent


def archive_path(version, host_name=host.NAME):
    return FOLDER / f"v{version}-{host_name}.tar.gz"


def results_path(version):
    return FOLDER / f"v{version}.json"
