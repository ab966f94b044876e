"""Keeping credentials out of messages."""

import os
import re
from collections.abc import Iterable

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")


def redacted(text: str, secrets: Iterable[str | None] = ()) -> str:
    """A library's message without the `secrets`, those of the environment, or the login of any address."""
    for secret in filter(None, [*secrets, *map(os.getenv, _SECRET_VARIABLES)]):
        text = text.replace(secret, "***")
    return re.sub(r"://[^/\s]*@", "://***@", text)
