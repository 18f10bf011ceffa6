"""`--lag` names the product's functions by path, and no ordinary run would notice that one has moved."""

import pytest

from tests.support import lag


@pytest.mark.parametrize("step", lag.STEPS)
def test_each_step_names_a_function_that_exists(step):
    _, path, _, _ = lag.STEPS[step]

    assert callable(getattr(*lag.resolve(path)))
