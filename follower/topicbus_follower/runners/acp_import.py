"""Imports the ACP SDK, which is most of what it costs to wake a workspace."""

import functools
import gc
import importlib
import sys
import threading

_lock = threading.Lock()


def import_sdk() -> None:
    """Imports the SDK sooner than a plain import would. It may be called from any thread.

    The SDK has pydantic parse the source of its 300 models, only for descriptions that nothing here reads,
    and build a validator for each, though a session uses few. Each is built at its first use instead.
    """
    import pydantic

    with _lock:
        if "acp" in sys.modules:
            return
        make_config, was_collecting = pydantic.ConfigDict, gc.isenabled()
        root_config = pydantic.RootModel.model_config  # The SDK's unions inherit this, and not its own.
        vars(pydantic)["ConfigDict"] = functools.partial(_quick_config, make_config)
        pydantic.RootModel.model_config = pydantic.ConfigDict(**root_config)
        gc.disable()  # Nearly all that the import makes stays for good.
        try:
            importlib.import_module("acp")
        finally:
            vars(pydantic)["ConfigDict"] = make_config
            pydantic.RootModel.model_config = root_config
            if was_collecting:
                gc.enable()


def _quick_config(make_config: type, **settings: object) -> object:
    return make_config(**settings | {"use_attribute_docstrings": False, "defer_build": True})
