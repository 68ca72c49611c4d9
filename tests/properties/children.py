"""Running a function in a forked child."""

import faulthandler
import multiprocessing
import sys

import pytest

forking = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork"),
]


def in_child(task, seconds=120):
    """What `task` returns or raises there. A child that hangs or dies fails the test."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        faulthandler.dump_traceback_later(seconds - 2, file=sys.__stderr__)
        try:
            sender.send((task(), None))
        except BaseException as error:
            sender.send((None, error))

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        assert receiver.poll(seconds), "the child hangs"
        result, error = receiver.recv()
    finally:
        child.kill()
        child.join()
    if error is not None:
        raise error
    return result
