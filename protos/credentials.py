"""Credentials in addresses, such as `s3://user:password@bucket/run`: keeping them out of what is shown or saved."""

import re
from typing import Any, TypeVar, cast
from urllib.parse import parse_qs, quote

T = TypeVar("T")

_BUCKET_SCHEMES = ("s3", "gs", "gcs")  # their addresses have no port, and the user is part of the credentials

# People paste passwords unescaped, so one may hold any character. It ends at the first @ that a host follows.
_LOGIN = re.compile(
    r"""
    (?P<scheme>\b[A-Za-z][A-Za-z0-9+]{1,15}) (?P<slashes>://?)  # pathlib makes one slash of the two
    (?P<user>[^\s/:?\[]*) :
    (?P<password>
        (?!\s) (?:(?!://).){0,2000}? (?=@[a-z0-9][a-z0-9._-]{2,}(?::\d+)?(?:/|\?\w+=|[:,;'")]*(?:\s|$)))
      | (?:(?!://)\S){0,2000} (?=@)
    ) @
    """,
    re.VERBOSE,
)
_PORT = re.compile(r"""\d+[.:,;'")]*[/?\s]""")
_QUERY = re.compile(r"""(?P<location>:/[^\s?]{0,2000})\?(?P<query>[^\s'"]*[^\s'"\\:,;.)])""")
_SECRET_OPTION = re.compile(r"(sig|[\w.-]*(signature|secret|password|token|(access|account)[_-]?key)[\w.-]*)=", re.I)


def redacted(value: T) -> T:
    """Return text without the passwords and secret options of the addresses in it.

    Lists, tuples and dicts are copied, with each text in them redacted. Other values are returned as they are.
    """
    given: Any = value
    if isinstance(given, str) and ":/" in given:
        return cast(T, _QUERY.sub(_without_secret_options, _LOGIN.sub(_without_password, given)))
    if type(given) in (list, tuple):
        return cast(T, type(given)(map(redacted, given)))
    if isinstance(given, dict):
        return cast(T, {name: redacted(item) for name, item in given.items()})
    return value


def escape_passwords(text: str) -> str:
    """Percent-encode the characters that an address may not have in its password. Valid escapes are kept."""

    def escape(login: re.Match[str]) -> str:
        if _is_host_and_port(login):
            return login[0]
        return f"{login['scheme']}{login['slashes']}{_escaped(login['user'])}:{_escaped(login['password'])}@"

    return _LOGIN.sub(escape, text)


def with_credentials_of(other: str, address: str) -> str:
    """Return `address` with the credentials of `other`, if it has none and both are in the same store."""
    if "://" not in address or "://" not in other or redacted(address) != address:
        return address
    if _store_of(address) != _store_of(redacted(other)):
        return address
    other = escape_passwords(other)
    login = _LOGIN.match(other)
    if login and not _is_host_and_port(login):
        address = address.replace(_without_password(login), login[0], 1)
    query = other.partition("?")[2]
    if any(map(_SECRET_OPTION.match, query.split("&"))):
        address = f"{address.partition('?')[0]}?{query}"  # a signature holds only with the options that it signs
    return address


def _store_of(address: str) -> tuple[object, ...]:
    """Return what two addresses have in common if the same server checks their credentials."""
    scheme, _, rest = address.partition("://")
    location, _, query = rest.partition("?")
    authority = location.partition("/")[0]
    options = parse_qs(query)
    if scheme in _BUCKET_SCHEMES and "@" not in authority:
        authority = ""  # any bucket
    return scheme, authority, options.get("endpoint_override"), options.get("scheme")


def _is_host_and_port(login: re.Match[str]) -> bool:
    """Return whether the match is really the start of an address such as hdfs://host:8020/me@corp/run."""
    scheme = login["scheme"].lower()
    if scheme in _BUCKET_SCHEMES or scheme.startswith("abfs"):  # their keys are base64, and may begin as a port does
        return False
    return bool(_PORT.match(login["password"]))


def _without_password(login: re.Match[str]) -> str:
    if _is_host_and_port(login):
        return login[0]
    keeps_user = login["user"] and login["scheme"].lower().startswith("abfs")  # Azure has the container there
    return login["scheme"] + login["slashes"] + (f"{login['user']}@" if keeps_user else "")


def _without_secret_options(address: re.Match[str]) -> str:
    options = [option for option in address["query"].split("&") if not _SECRET_OPTION.match(option)]
    return f"{address['location']}?{'&'.join(options)}" if options else address["location"]


def _escaped(text: str) -> str:
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text), safe="%", errors="surrogateescape")
