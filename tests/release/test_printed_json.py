"""With no leader, commands print from a release's stores what that release printed."""

import json

from tests.release.support.compare import differences
from tests.release.support.released_home import ReleasedHome


def test_commands_print_the_same_json(release, cluster):
    home = ReleasedHome(release, cluster, age_s=0).install_stores()  # Its invitation is still open.

    for command, released in home.read_json("printed.json").items():
        output = cluster.run(*command.split(), "--json")
        current = list(map(json.loads, output.splitlines())) if command == "events" else json.loads(output)

        # A remark is a sentence, and can hold a time of day.
        assert differences(released, current, ignored={"remark"}, path=command) == []
