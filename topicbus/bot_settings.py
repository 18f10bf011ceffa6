"""The bot's settings as a leader would have them. On a shared store, another machine may have set some."""

from topicbus_leader import api
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url
from topicbus_shared.config.settings import Settings


def as_leader_has(home: Home, settings: Settings) -> Settings:
    url = find_store_url(home)
    return api.read_database_facts(url).apply_to(settings) if url else settings
