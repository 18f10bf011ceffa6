"""What `doctor` reads of an agent's installation: its versions, and the folders that Gemini trusts."""

import json

import pytest

from topicbus.doctor.gemini_trust import check_gemini_trust
from topicbus.doctor.versions import check_versions


@pytest.mark.parametrize(
    ("program", "node", "version", "first_line", "too_old"),
    [
        ("claude-agent-acp", "v20.20.2", "0.49.0", "#!/usr/bin/env node", ["node", "adapter"]),
        ("claude-agent-acp", "v22.0.0", "0.63.0", "#!/usr/bin/env node", ["adapter"]),
        ("claude-agent-acp", "v22.0.0", "0.64.0", "#!/usr/bin/env node", []),
        ("claude-agent-acp", "v100.0.0", "0.101.0", "#!/usr/bin/env node", []),
        ("claude-agent-acp", "v20.20.2", "0.101.0", "#!/bin/sh", []),
        ("claude-agent-acp", "unknown", None, "#!/usr/bin/env node", []),
        ("pi-acp", "v22.9.0", "0.0.34", "#!/usr/bin/env node", ["node"]),
        ("pi-acp", "v22.19.0", "0.0.34", "#!/usr/bin/env node", []),
    ],
)
def test_versions(tmp_path, monkeypatch, program, node, version, first_line, too_old):
    (tmp_path / "package/dist").mkdir(parents=True)
    manifest = {"name": f"@agentclientprotocol/{program}", "version": version}
    (tmp_path / "package/package.json").write_text(json.dumps(manifest))
    for name, text in (("package/dist/index.js", first_line), ("node", f"#!/bin/sh\necho {node}")):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / program).symlink_to("package/dist/index.js")
    monkeypatch.setenv("PATH", str(tmp_path))

    assert [finding.check for finding in check_versions(program)] == too_old


@pytest.mark.parametrize(
    ("file", "text", "is_named"),
    [
        ("settings.json", "{}", True),
        ("settings.json", '{"security": {"folderTrust": {"enabled": false}}}', False),
        ("settings.json", "// A comment\n{}", False),
        ("trustedFolders.json", "[]", False),
        ("trustedFolders.json", '{"ROOT/code": "TRUST_FOLDER"}', False),
        ("trustedFolders.json", '{"ROOT/code/web": "TRUST_FOLDER"}', True),
        ("trustedFolders.json", '{"ROOT/code/web": "TRUST_PARENT"}', False),
        ("trustedFolders.json", '{"ROOT/code": "TRUST_FOLDER", "ROOT/code/api": "DO_NOT_TRUST"}', True),
    ],
)
def test_gemini_trust(tmp_path, file, text, is_named):
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini" / file).write_text(text.replace("ROOT", str(tmp_path)))
    env = {"GEMINI_CLI_HOME": str(tmp_path)}

    assert bool(list(check_gemini_trust(tmp_path / "code/api", env))) == is_named
