"""Sets Python's clock wrong, by the seconds that a file holds at each reading."""

import os
import time

_path, _true_time = os.environ["TEST_CLOCK_ERROR"], time.time


def _wrong_time():
    with open(_path, "rb", 0) as error:
        return _true_time() + float(error.read())


time.time = _wrong_time
