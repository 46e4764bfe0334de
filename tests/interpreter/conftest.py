import pickle

import pytest

from relay_qext.interpreter import source
from relay_qext.interpreter.compiler.jobs import do_job

_RESULTS = {}


@pytest.fixture(autouse=True)
def jobs(monkeypatch):
    """The names of the jobs that were asked for. They run in this process, and once, which saves seconds for each."""
    names = []

    def run_job(content, *job):
        names.append(job[0])
        if (content, job) not in _RESULTS:
            _RESULTS[content, job] = pickle.dumps(do_job(content, *job))
        return pickle.loads(_RESULTS[content, job])

    monkeypatch.setattr(source, "run_job", run_job)
    return names
