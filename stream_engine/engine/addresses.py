"""What every address is read for: its scheme, the path that it names, and the options in its query."""

import os
import re
from pathlib import Path
from urllib.parse import unquote


def scheme_of(address: str) -> str:
    url = re.match(r"([a-z][a-z0-9+.-]*)://", address, re.IGNORECASE)
    return url[1].lower() if url else "stdio" if address == "-" else "file"


def path_of(address: str) -> Path:
    """No shell expands the ~ of a path in a TOML file."""
    # `Path.expanduser` raises for ~name, if there is no such user.
    return Path(os.path.expanduser(address.removeprefix("file://")))  # noqa: PTH111


def query_options(query: str) -> dict[str, str]:
    """Unlike urllib's parser, it leaves the + in a password alone."""
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return {name: unquote(value) for name, _, value in pairs}
