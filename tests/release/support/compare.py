"""Compares what today's code gives with what a release gave."""

import math


def differences(released, current, ignored=(), path="$"):
    """Lists each released value that is missing or has changed. Added fields are allowed.

    Of a field that is named in `ignored`, only the type is compared.
    """
    if isinstance(released, dict) and isinstance(current, dict):
        found = [f"{path}.{key} is gone" for key in released if key not in current]
        for key in released.keys() & current.keys():
            if key not in ignored or type(released[key]) is not type(current[key]):
                found += differences(released[key], current[key], ignored, f"{path}.{key}")
        return found
    if isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        pairs = enumerate(zip(released, current, strict=True))
        return [each for index, pair in pairs for each in differences(*pair, ignored, f"{path}[{index}]")]
    if isinstance(released, float) and isinstance(current, float):
        is_same = math.isclose(released, current, rel_tol=0, abs_tol=1e-4)  # Relocating a time rounds it.
    else:
        is_same = type(released) is type(current) and released == current
    return [] if is_same else [f"{path} was {released!r}, and is {current!r}"]
