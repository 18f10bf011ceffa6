"""A stand-in for `gh`, for /ship in the samples. A pull request is a row in a file, with a dead link.

Its arguments are that file, and then those of `gh pr list` or `gh pr create`.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

_LINK = "https://stand-in.invalid/not-a-real/pull/{}"


def answer(store: Path, arguments: Sequence[str]) -> str:
    rows = json.loads(store.read_text()) if store.exists() else []
    head = next((word.removeprefix("--head=") for word in arguments if word.startswith("--head=")), "")
    match arguments[:2]:
        case ["pr", "list"]:
            return json.dumps([row for row in rows if (row["head"], row["in"]) == (head, str(Path.cwd()))])
        case ["pr", "create"]:
            link = _LINK.format(len(rows) + 1)
            rows.append({"head": head, "in": str(Path.cwd()), "state": "OPEN", "url": link})
            store.write_text(json.dumps(rows))
            return link
        case _:
            sys.exit("This is the demo's stand-in. It knows only `gh pr list` and `gh pr create`.")


if __name__ == "__main__":
    print(answer(Path(sys.argv[1]), sys.argv[2:]))
