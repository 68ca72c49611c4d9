import doctest

import pytest

from widemargin import kernels
from widemargin.kernels.validity import KernelCheck

PUBLIC = {name: getattr(kernels, name) for name in kernels.__all__} | {"KernelCheck": KernelCheck}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_examples_that_run(name):
    own, *methods = doctest.DocTestFinder().find(PUBLIC[name], name, globs={})
    assert own.examples
    runner = doctest.DocTestRunner(verbose=False)
    assert not any(runner.run(test).failed for test in (own, *methods))
