"""A program that prints each command's help, as JSON. One process does all, since each start is slow."""

import contextlib
import io
import json
import re
import sys
from importlib.metadata import entry_points


def help_pages(main, words):
    sys.argv = ["topicbus", *words, "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main()
    pages = {" ".join(["topicbus", *words]): output.getvalue()}
    for name in re.findall(r"(?m)^  (\S+)", output.getvalue().partition("\nCommands:\n")[2].split("\n\n")[0]):
        pages |= help_pages(main, [*words, name])
    return pages


if __name__ == "__main__":
    print(json.dumps(help_pages(entry_points(group="console_scripts")["topicbus"].load(), [])))
