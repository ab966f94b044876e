"""Connections to SQL databases. `${NAME}` in an address is taken from the environment when connecting."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vm.errors import ConfigError, OutageError, missing_extra
from vm.remote.secrets import redacted

try:
    import sqlalchemy as sa
except ImportError as error:
    raise missing_extra("sql", "A database") from error

__all__ = ["connected", "sa"]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_CONNECT_TIMEOUT_S = 10


@contextmanager
def connected(database: str, name: str, *, must_exist: bool = True) -> Iterator[sa.Connection]:
    """Nothing is committed unless the caller does. Errors give `name`, and never the address or a value."""
    url = _url(database, name)
    backend = url.get_backend_name()
    if backend == "sqlite" and must_exist and not url.query and not Path(url.database or "").is_file():
        raise ConfigError(f"{name}: there is no database at {url.database}.")
    try:
        patience = {"connect_timeout": _CONNECT_TIMEOUT_S} if backend == "postgresql" else {}
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, connect_args=patience)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise ConfigError(f"{name}: install the driver for {url.drivername} ({error}).") from None
    try:
        with engine.connect() as connection:
            yield connection
    except sa.exc.SQLAlchemyError as error:
        secrets = [url.password, *(str(value) for key, value in url.query.items() if "p" in key.lower())]
        cause = redacted(str(getattr(error, "orig", None) or error).strip().partition("\n")[0], secrets)
        if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) and backend != "sqlite":
            raise OutageError(f"{name}: the database cannot be reached: {cause}") from None
        raise ConfigError(f"{name}: the database refused: {cause}") from None


def _url(database: str, name: str) -> sa.URL:
    def filled(text: str) -> str:
        for variable in _VARIABLE.findall(text):
            if variable not in os.environ:
                raise ConfigError(f"{name}: the database's address needs {variable} in the environment.")
        return _VARIABLE.sub(lambda match: os.environ[match[1]], text)

    # A login is filled in once the address is split, so that it may hold any character.
    login = re.match(r"[^@]*://[^@]*@", database)
    start = login.end() if login else 0
    try:
        url = sa.make_url(database[:start] + filled(database[start:]))
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            f"{name}: write the address like postgresql://user:${{PASSWORD}}@host/name."
        ) from None
    if login:
        url = url.set(
            username=url.username and filled(url.username), password=url.password and filled(url.password)
        )
    return url
