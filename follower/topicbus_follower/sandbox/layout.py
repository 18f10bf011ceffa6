"""Turns rules into bubblewrap's arguments. It reads the file system, and makes only placeholders.

1. The root is empty. Only what a rule names is there.
2. A rule applies to the real path, and the links that lead there are made again inside.
3. The sandbox can change a link in a writable place. So such a link shows nothing, and a path that must be
   guarded or hidden cannot be reached through one.
4. A mount point cannot be renamed, but a folder above it can. So each of those is made a mount point too.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount, SandboxError

_MAX_LINKS = 40
_ROOT = Path("/")


class PathRoute(NamedTuple):
    real: Path
    links: dict[Path, str]  # Those on the way, with their targets.


def route_to(path: Path) -> PathRoute:
    """Resolves an absolute path, which need not exist."""
    real, links, left = "", dict[Path, str](), str(path).split("/")[::-1]
    followed = 0
    while left:
        if (part := left.pop()) == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{real}/{part}"
            if followed < _MAX_LINKS and os.path.islink(step):
                target = links[Path(step)] = os.readlink(step)
                left += target.split("/")[::-1]
                real, followed = "" if target.startswith("/") else real, followed + 1
            else:
                real = step
    return PathRoute(Path(real or "/"), links)


class MountLayout:
    """Owns the mounts of one command, by their real paths."""

    def __init__(self, rules: Sequence[Mount]) -> None:
        self._mounts: dict[Path, Mount] = {}
        self._links: dict[Path, str] = {}
        routes = [(rule, route_to(rule.path)) for rule in sorted(rules, key=lambda rule: rule.access)]
        self._writable = {route.real for rule, route in routes if rule[1:3] == (Access.WRITE, None)}
        self._guarded = {route.real for rule, route in routes if rule.access >= Access.GUARD}
        for rule, route in routes:
            self._add(rule._replace(path=route.real), route.links)
        self._drop_unplaceable()
        self._pin_folders()

    @property
    def protected(self) -> list[Mount]:
        """The mounts that the kernel drops if the machine's own file is replaced."""
        return [mount for mount in self._mounts.values() if mount.access >= Access.GUARD]

    def arguments(self) -> list[str]:
        line, sealed = [], [_ROOT]
        for path, access, source, _ in sorted(self._mounts.values(), key=lambda mount: mount.path.parts):
            if access is Access.EMPTY or (access is Access.HIDE and path.is_dir()):
                line += ["--tmpfs", str(path)]
                sealed += [path] * (access is Access.HIDE)
            else:
                origin = os.devnull if access is Access.HIDE else source or path
                line += ["--bind" if access is Access.WRITE else "--ro-bind", str(origin), str(path)]
        for link, target in self._links.items():
            above = self._mount_above(link)
            if link not in self._mounts and (above is None or not _is_the_machines(above)):
                line += ["--symlink", target, str(link)]
        return line + [word for path in sealed for word in ("--remount-ro", str(path))]

    def _add(self, rule: Mount, links: dict[Path, str]) -> None:
        if loose := next(filter(self._can_change, links), None):
            if rule.access >= Access.GUARD:
                raise SandboxError(
                    f"{loose} is a link, which the sandbox cannot keep the agent from replacing. "
                    "Put the file or folder itself there."
                )
            return
        above = self._mounts.get(rule.path) or self._mount_above(rule.path)
        is_shown = above is not None and _is_the_machines(above)
        if rule.access is Access.HIDE and not is_shown:
            return
        if rule.access is Access.READ and rule.source is None and self._can_change(rule.path):
            return  # Such as a folder of PATH in the workspace.
        if rule.placeholder is not None and (rule.access is not Access.HIDE or self._can_change(rule.path)):
            make_placeholder(rule.source or rule.path, rule.placeholder)
        if rule.access is Access.EMPTY or os.path.exists(rule.source or rule.path):
            self._links |= links
            if not (rule.access is Access.READ and rule.source is None and self._is_plainly_shown(rule.path)):
                self._mounts[rule.path] = rule

    def _can_change(self, path: Path) -> bool:
        for folder in path.parents:
            if folder in self._guarded or folder in self._writable:
                return folder not in self._guarded
        return False

    def _is_plainly_shown(self, path: Path) -> bool:
        """Checks for a path that needs no mount of its own, as /usr/bin."""
        above = self._mount_above(path)
        return (
            above is not None and above[1:3] == (Access.READ, None) and self._guarded.isdisjoint(path.parents)
        )

    def _mount_above(self, path: Path) -> Mount | None:
        return next((self._mounts[folder] for folder in path.parents if folder in self._mounts), None)

    def _drop_unplaceable(self) -> None:
        """Drops a cache or an agent's folder that has no mount point, as where all of HOME is listed."""
        for path, mount in sorted(self._mounts.items(), key=lambda item: item[0].parts):
            above = self._mount_above(path)
            if above and _is_the_machines(above) and not _is_the_machines(mount) and not path.exists():
                del self._mounts[path]

    def _pin_folders(self) -> None:
        for path in sorted([*self._mounts, *self._links], key=lambda path: path.parts):
            above = self._mount_above(path)
            if above is None or above.access is not Access.WRITE:
                continue
            between = list(_folders_between(above.path, path))
            if above.source is None and path in self._mounts:
                self._mounts |= {folder: Mount(folder, Access.WRITE) for folder in between}
            elif above.source is not None and between:  # Such as a workspace under the private /tmp.
                self._mounts[between[-1]] = Mount(between[-1], Access.EMPTY)
            # An earlier command may have left a link there, which bubblewrap would follow.
            if (
                above.source
                and (leftover := above.source / path.relative_to(above.path).parts[0]).is_symlink()
            ):
                leftover.unlink()


def make_placeholder(path: Path, placeholder: str) -> None:
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if placeholder == FOLDER:
        path.mkdir(exist_ok=True)
    else:
        with path.open("x") as file:
            file.write(placeholder)


def _is_the_machines(mount: Mount) -> bool:
    return mount.source is None and mount.access not in (Access.EMPTY, Access.HIDE)


def _folders_between(top: Path, path: Path) -> Iterable[Path]:
    return path.parents[: len(path.parts) - len(top.parts) - 1]
