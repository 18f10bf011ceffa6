"""Loads a config with either version's loader, and gives the settings as plain data."""

import json

import msgspec


def read_settings(find_home, load_settings, folder, config, variables):
    (folder / "config.toml").write_bytes(config)
    env = {"TOPICBUS_HOME": str(folder)} | variables
    settings = msgspec.json.encode(load_settings(find_home(env), env), order="deterministic").decode()
    return json.loads(settings.replace(str(folder), "HOME"))
