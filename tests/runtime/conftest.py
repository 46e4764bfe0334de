import signal

import pytest


@pytest.fixture
def usual_ctrl_c():
    """A process that was started in the background ignores the signal."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)
