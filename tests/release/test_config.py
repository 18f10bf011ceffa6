"""Every config that a release read gives the same settings, and every default stays."""

import json

from tests.release.support.compare import differences
from tests.release.support.settings import read_settings
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import load_settings


def test_files_and_variables_give_the_same_settings(release, tmp_path):
    changed = []
    for case in map(json.loads, (release / "settings.jsonl").read_text().splitlines()):
        text = (release / case["file"]).read_text() if "file" in case else case["text"]
        given = (text.encode(case.get("encoding", "utf-8")), case.get("variables", {}))
        current = read_settings(find_home, load_settings, tmp_path.resolve(), *given)
        changed += differences(case["settings"], current, path=case["name"])

    assert changed == []
