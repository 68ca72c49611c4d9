import signal

import pytest

from widemargin.cli.main import main


@pytest.fixture
def ctrl_c():
    """Let SIGINT raise KeyboardInterrupt: a shell starts its background jobs with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def command(capsys):
    """Runs a command line, checks its exit code, and gives what it printed."""

    def run(line, code=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        printed = capsys.readouterr()
        assert exit.value.code == code, printed.err
        return printed

    return run
