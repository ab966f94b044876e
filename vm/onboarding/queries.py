"""A database among the places that `vm init` is given."""

import re
from collections.abc import Sequence
from pathlib import Path

from vm.config import Query
from vm.config.fields import is_database
from vm.errors import VmError
from vm.onboarding.guess import Guess, Guesses
from vm.onboarding.kinds import Kind
from vm.schemas.names import PART

_VARIABLE = "VM_DB_PASSWORD"
_PASSWORD = re.compile(r"(?i)(://[^:/@]*:)(?!\$\{\w+\}@).+(?=@)|([?&](?:password|pwd)=)(?!\$\{)[^&]+")


def as_queries(places: Sequence[Path | str], texts: Sequence[str]) -> tuple[list[Path | str], list[Query]]:
    """The places that are no database, and the queries to the one that is."""
    databases = [str(place) for place in places if is_database(str(place))]
    if len(databases) != bool(texts):
        raise VmError(
            'Give one database together with its queries, such as --query "SELECT * FROM fdc" '
            '--query "SELECT * FROM results".'
        )
    return [place for place in places if place not in databases], [
        Query.of(databases[0], text, Path.cwd()) for text in texts
    ]


def guess_query(kind: Kind, queries: Sequence[Query]) -> Guesses:
    """The settings of the query behind a kind of rows, if one is. No password is written to the config."""
    for query in queries:
        if any(file.source.startswith(f"{query}{PART}") for file in kind.files):
            address, hidden = _PASSWORD.subn(rf"\1\2${{{_VARIABLE}}}", query.database)
            why = f"set {_VARIABLE} to its password" if hidden else "as given"
            return {"database": Guess(address, why, not hidden), "query": Guess(query.text, "as given")}
    return {}
