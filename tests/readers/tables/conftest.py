import warnings

import pytest

from tests.penguins import saved
from widemargin.readers.dataset import read_dataset
from widemargin.readers.tables.options import TableOptions


@pytest.fixture
def read(tmp_path):
    """Reads content as a table. A warning that the test does not expect fails it."""

    def read(content, target=None, ignore=(), **options):
        path = saved(tmp_path / "d[1].dat", content)
        return read_dataset(path, table=TableOptions(**options), target=target, ignore=ignore).X

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield read
