"""The leader's store on PostgreSQL. Only this package imports psycopg, and only `store` needs it."""

from topicbus_shared.base.errors import ConfigError

try:
    import psycopg  # noqa: F401
except ImportError:
    raise ConfigError(
        "`store` needs the postgres extra. In the clone, run: pipx install --force '.[postgres]'"
    ) from None
