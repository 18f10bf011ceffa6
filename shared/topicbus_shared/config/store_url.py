"""The `store` setting: a PostgreSQL URL, which may hold a password."""

import re
from urllib.parse import quote, unquote

from topicbus_shared.base.text import add_secrets

PASSWORD_VARIABLE = "PGPASSWORD"

_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(?::[0-9]{1,5})?"
_OPTION = r"[a-z_]+=[^\s&=@#]*"
# It is stricter than libpq, whose errors quote a password that a slip has made a host, a port or a name.
_URL = re.compile(
    rf"postgres(?:ql)?://(?:[^\s:@/?#]*(?::(?P<password>[^\s@/?#]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[\w.%$+-]*)?)(?:\?(?P<options>{_OPTION}(?:&{_OPTION})*))?"
)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})|%00|\x00")
# Hiding a short password or a word such as "postgres" everywhere would garble text, and so give it away.
_ORDINARY = re.compile(r".{0,5}|[a-z]{0,10}")


def parse_store(value: object) -> str:
    """Checks the URL. "sqlite" and nothing both mean the default."""
    if not isinstance(value, str):
        raise ValueError
    if (url := value.strip()).lower() in ("", "sqlite"):
        return ""
    if not _URL.fullmatch(url) or _BAD_ESCAPE.search(url):
        raise ValueError
    unquote(url, errors="strict").encode()  # Either raises a kind of ValueError for what is not UTF-8.
    return url


def where_is(url: str) -> str:
    """Names the database for the user, without its user, password and options."""
    parts = _URL.fullmatch(url)
    return f"the database {parts['place'] if parts else ''}".rstrip()


def passwords_in(url: str) -> list[str]:
    """Lists the URL's passwords as they are written, and as they are meant."""
    if not (parts := _URL.fullmatch(url)):
        return []
    written = [parts["password"], *re.findall(r"(?:^|&)(?:ssl)?password=([^&]*)", parts["options"] or "")]
    return [form for each in written if each for form in {each, unquote(each)}]


def with_password(url: str, password: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}password={quote(password, safe='', errors='replace')}"


def revealing_texts(url: str) -> list[str]:
    """Lists the texts that would give the URL's password away."""
    return [
        text
        for password in passwords_in(url)
        for text in (
            (f":{password}@", f"password={password}") if _ORDINARY.fullmatch(password) else (password,)
        )
    ]


def hide_password(url: str) -> None:
    """Keeps the password out of this process's logs and errors from now on."""
    for text in revealing_texts(url):
        add_secrets({"password": text})
