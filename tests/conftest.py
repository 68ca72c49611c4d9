import signal

import pytest


@pytest.fixture
def ctrl_c():
    """Let SIGINT raise KeyboardInterrupt: a shell starts its background jobs with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
