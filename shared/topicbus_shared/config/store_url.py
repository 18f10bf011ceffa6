"""The `store` setting: a PostgreSQL URL, which may hold a password."""

from urllib.parse import parse_qs, unquote, urlsplit

from topicbus_shared.base.text import add_secrets

_SHORTEST_HIDDEN = 6  # Hiding a shorter password everywhere would garble ordinary words, and so give it away.


def parse_store(value: object) -> str:
    """Checks the URL. "sqlite" and nothing both mean the default."""
    if not isinstance(value, str):
        raise ValueError
    if (url := value.strip()).lower() in ("", "sqlite"):
        return ""
    parts = urlsplit(url)
    # With a bare @, / or # in the password, libpq would take a part of it for the host, and show that.
    is_plain = parts.netloc.count("@") <= 1 and "@" not in parts.path and not parts.fragment
    if not url.startswith(("postgresql://", "postgres://")) or not is_plain or "\0" in url:
        raise ValueError
    return url


def where_is(url: str) -> str:
    """Names the database for the user, without its user, password and options."""
    parts = urlsplit(url)
    return f"the database {parts.netloc.rpartition('@')[2]}{parts.path}".rstrip()


def passwords_in(url: str) -> list[str]:
    """Lists the URL's password as it is written, and as it is meant."""
    parts = urlsplit(url)
    written = [parts.password or "", *parse_qs(parts.query).get("password", ())]
    return [form for each in written if each for form in {each, unquote(each)}]


def hide_password(url: str) -> None:
    """Keeps the password out of this process's logs and errors from now on."""
    for password in passwords_in(url):
        if len(password) >= _SHORTEST_HIDDEN:
            add_secrets({"password": password})
