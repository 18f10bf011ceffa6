"""Finds likely secrets and large files in what is about to be shipped. A warning never holds a value."""

import asyncio
import re
from collections.abc import Iterator, Sequence

from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import join_lines, split_nul
from topicbus_follower.git.repository import DIFF_TREE, SUBMODULE_MODE, Repository
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import redact

LARGE_BYTES = 5 * MIB
MAX_SCANNED_BYTES = 8 * MIB

_SECRET_FILE = (
    r"(?i)(^|/)(\.env(\.[^/]+)?|[^/]+\.env|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.netrc|\.pgpass|\.pypirc"
    r"|\.git-credentials|\.htpasswd|credentials(\.json)?|secrets?\.(json|ya?ml|toml)"
    r"|[^/]+\.(pem|key|p12|pfx|jks|keystore|kdbx|tfstate))$"
)
_EXAMPLE_FILE = r"(?i)[./](example|sample|template|dist|defaults)(\.env)?$"
_SECRETS = {
    "private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
    "AWS key": r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "access token": r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_)(?=[\w-]{0,99}\d)[\w-]{20,}",
    "API key": r"\b(?:sk-|[sr]k_live_|AIza)(?=[\w-]{0,99}\d)[\w-]{24,}",
    "password in a URL": r"://[^/\s:@]{1,99}:(?![$<{%*]|pass(?:word)?@)[^/\s@]{4,200}@",
    # A value with a letter and a digit, in quotes or alone at the line's end, so not a name or a call.
    "password or key": (
        r"(?i:passw(?:or)?d|secret|token|(?:api|access|secret)[_-]?key)[\"']?\s{0,9}(?::=|=>|[:=])\s{0,9}"
        r"(?=[^\s]{0,99}\d)(?=[^\s]{0,99}[A-Za-z])"
        r"(?:[\"'](?![$<{%])[^\s\"']{8,200}[\"']|[\w+/=-]{16,200}\s{0,9}$)"
    ),
}
_CHANGED = (*DIFF_TREE, "--diff-filter=d")
# With ">" for "+", no added line can pass for a file's header.
_ADDED_LINES = ("--patch", "--unified=0", "--no-prefix", "--output-indicator-new=>")


async def in_trees(repository: Repository, base: str, tree: str) -> list[str]:
    return await _warnings(repository, (base, tree))


async def in_commits(repository: Repository, commits: Sequence[str]) -> list[str]:
    """Looks at each commit, since a secret that a later one removed is pushed all the same."""
    return await _warnings(repository, ("--stdin", "--root", "--no-commit-id"), join_lines(commits))


def kind_of_secret(line: str) -> str:
    if redact(line) != line:
        return "token"
    return next((kind for kind, pattern in _SECRETS.items() if re.search(pattern, line)), "")


def mask_secrets(text: str) -> str:
    """Hides likely secrets in a program's output. A hook that refuses one often quotes it."""
    text = re.sub(rf"(?s){_SECRETS['private key']}.*?(-----END[A-Z ]*-----|\Z)", "<private key>", text)
    for kind, pattern in _SECRETS.items():
        text = re.sub(pattern, f"<{kind}>", text, flags=re.MULTILINE)
    return text


def is_secret_file(path: str) -> bool:
    return bool(re.search(_SECRET_FILE, path)) and not re.search(_EXAMPLE_FILE, path)


def secrets_in_patch(patch: bytes) -> Iterator[tuple[str, int, str]]:
    """Yields the path, line number and kind of each likely secret in a patch made with `_ADDED_LINES`."""
    path, number = "", 0
    for line in patch.decode(errors="replace").split("\n"):
        if line.startswith(">"):
            if kind := kind_of_secret(line[1:]):
                yield path, number, kind
            number += 1
        elif line.startswith("+++ "):
            path = line[4:].removesuffix("\t")
        elif hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(hunk[1])


async def _warnings(repository: Repository, subject: Sequence[str], stdin: bytes = b"") -> list[str]:
    records = split_nul(await repository.git(*_CHANGED, "-z", *subject, stdin=stdin))
    versions = [(*header.split(" "), path) for header, path in zip(records[::2], records[1::2], strict=True)]
    paths = {blob: path for _, mode, _, blob, _, path in versions if mode != SUBMODULE_MODE}
    sizes = await repository.git("cat-file", "--batch-check=%(objectsize)", stdin=join_lines(paths))
    patch = await repository.git_up_to(MAX_SCANNED_BYTES, *_CHANGED, *_ADDED_LINES, *subject, stdin=stdin)

    found = await asyncio.to_thread(lambda: list(secrets_in_patch(patch)))
    warnings = [
        f"⚠️ Likely secret: {format_paths([path])}, line {line} ({kind})" for path, line, kind in found
    ]
    named = [path for *_, path in versions if is_secret_file(path)]
    warnings += [f"⚠️ Such a file often holds secrets: {format_paths([path])}" for path in named]
    for path, size in zip(paths.values(), sizes.splitlines(), strict=True):
        if size.isdigit() and int(size) > LARGE_BYTES:
            warnings.append(f"⚠️ Large file: {format_paths([path])} ({int(size) / MIB:.0f} MiB)")
    if len(patch) > MAX_SCANNED_BYTES:
        warnings.append(f"⚠️ Only the first {show_mib(MAX_SCANNED_BYTES)} were searched for secrets.")
    return list(dict.fromkeys(warnings))
