"""Ids that are derived from other values, so that every process computes the same one."""

import hashlib


def digest(*parts: object) -> str:
    """Makes a short id that is the same whenever its parts are."""
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:16]


def workspace_id(path: str, name: str) -> str:
    return digest("workspace", path, name)


def machine_scoped_id(machine: str, local_id: str) -> str:
    """Maps an id that another machine chose to one that cannot collide with any other machine's."""
    return digest("machine", machine, local_id) if machine else local_id
