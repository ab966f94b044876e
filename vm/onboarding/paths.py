"""Guesses for where the rows come from: a query, or a pattern of paths and the ids in the files' names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, takewhile
from pathlib import Path, PurePosixPath

from vm.config import Query, parse_location
from vm.ingest.formats.readers.filenames import named_columns
from vm.ingest.sources import find_files
from vm.onboarding.guesses import Guess, Guesses
from vm.onboarding.kinds import Kind
from vm.onboarding.vocabulary import suggested
from vm.schemas.names import PART

_WORD = re.compile(r"([^\W_]+)")
_TRIED_ROWS = 300
_TRIED_FILES = 2_000
_PASSWORD_VARIABLE = "VM_DB_PASSWORD"
_PASSWORD = re.compile(r"(?i)(://[^:/@]*:)(?!\$\{\w+\}@).+(?=@)|([?&](?:password|pwd)=)(?!\$\{)[^&]+")


def guess_query(kind: Kind, queries: Sequence[Query]) -> Guesses:
    """Return the settings of the query that gave these rows, if one did. They never hold a password."""
    for query in queries:
        if any(file.source.startswith(f"{query}{PART}") for file in kind.files):
            address, hidden = _PASSWORD.subn(rf"\1\2${{{_PASSWORD_VARIABLE}}}", query.database)
            why = f"set {_PASSWORD_VARIABLE} to its password" if hidden else "as given"
            return {"database": Guess(address, why, not hidden), "query": Guess(query.text, "as given")}
    return {}


def guess_path(kind: Kind, folder: Path) -> Guess:
    """Guess patterns that will match the files still to come, but no present file that was not given."""
    sources = {file.source for file in kind.files}

    def is_exact(pattern: str, given: set[str]) -> bool:
        place = parse_location(pattern)
        return (
            set(find_files([folder / place if isinstance(place, Path) else place], folder / "store")) == given
        )

    if all(PART in source for source in sources):
        tables = sorted({source.partition(PART)[0] for source in sources})
        return Guess(tables[0] if len(tables) == 1 else tables, "a Delta table, read through its log")
    by_place: dict[tuple[str, str], set[str]] = {}
    for source in sources:
        name = PurePosixPath(source).name
        by_place.setdefault((source.removesuffix(name), PurePosixPath(name).suffix), set()).add(name)
    why = f"files found: {len(sources):,}"
    if len({parent for parent, _ in by_place}) > 2:  # a folder for each day, lot or wafer
        levels = zip(*(parent.split("/") for parent, _ in by_place), strict=False)
        parent = "/".join(names[0] if len(set(names)) == 1 else _wildcard(names[0]) for names in levels)
        if is_exact(pattern := f"{parent}*{next(iter(by_place))[1]}", sources):
            return Guess(re.sub(r"=[^/]*(?=/)", "=*", pattern), why)
    patterns = []
    for (parent, suffix), names in sorted(by_place.items()):
        start = re.sub(r"\d+$", "", min(names)[: _shared_length(list(names))])
        globs = [f"*{suffix}"] * bool(parent) + [f"{start}*{suffix}"] * (len(names) > 1)
        exact = next((glob for glob in globs if is_exact(parent + glob, {parent + n for n in names})), None)
        patterns += [re.sub(r"=[^/]*", "=*", parent) + name for name in ([exact] if exact else sorted(names))]
    written = list(dict.fromkeys(patterns))
    return Guess(written[0] if len(written) == 1 else written, why)


def filename_with_ids(kind: Kind, other: Kind, columns: Sequence[str]) -> str | None:
    """Find the `filename` pattern that yields most of the ids in these `columns` of the other kind."""
    sources = [file.source for file in kind.files[:_TRIED_FILES]]
    counts = {}
    for names in (*combinations(columns[:3], 1), *combinations(columns[:3], 2)):
        ids = [*dict.fromkeys(row for row in zip(*map(other.text, names), strict=True) if all(row))]
        found = Counter(
            pattern for row in ids[:_TRIED_ROWS] for pattern in islice(_patterns(sources, names, row), 30)
        )
        for pattern, _ in found.most_common(10):
            named = [named_columns(source, pattern) for source in sources]
            values = {tuple(cells[name] for name in names) for cells in named if cells}
            count = len(values.intersection(ids))
            # A chance match, such as a slot's number in a date, explains few of the files or ids.
            least = 0 if suggested("wafer", names) else 1
            if all(named) and count > max(min(len(values), len(ids)) / 2, least):
                counts[pattern] = count
    return max(counts, key=counts.__getitem__, default=None)


def filename_with_an_id(kind: Kind, name: str) -> str | None:
    """Return the `filename` pattern that takes whatever differs between the names as the id `name`."""
    words = [_WORD.split(PurePosixPath(file.source).name) for file in kind.files]
    start, end = _shared_length(words), _shared_length([parts[::-1] for parts in words])
    if start + end >= min(map(len, words)):
        return None
    return f"{''.join(words[0][:start])}{{{name}}}{''.join(words[0][len(words[0]) - end :])}"


def _patterns(sources: Sequence[str], names: Sequence[str], row: Sequence[str]) -> Iterator[str]:
    """Yield a pattern for each path that holds a row's ids, with a star for other words that may vary."""
    constant = {word for word in _WORD.findall(sources[0]) if word.isalpha() and word in sources[-1]}
    for source in (source for source in sources if all(value in source for value in row)):
        if parts := _around_ids(source, names, row):
            parts[0] = parts[0].rpartition("/")[2]
            for place in range(0, len(parts), 2):
                # Letters that touch a number, as in `slot07`, stay.
                rest = parts[place] if place + 1 == len(parts) else re.sub(r"[^\W\d_]+$", "", parts[place])
                starred = _WORD.sub(lambda word: word[0] if word[0] in constant else "*", rest)
                parts[place] = starred + parts[place].removeprefix(rest)
            yield "".join(parts)


def _around_ids(source: str, names: Sequence[str], row: Sequence[str]) -> list[str]:
    """Split a path at the last mention of each id, into text, a placeholder, text, and so on.

    The list is empty if an id is absent.
    """
    parts = [source]
    for name, value in zip(names, row, strict=True):
        start = r"(?<!\d)0*" if value.isdigit() else r"(?<![^\W_])"
        mention = re.compile(rf"{start}{re.escape(value)}(?![^\W_])")
        found = [
            (place, match) for place in range(0, len(parts), 2) for match in mention.finditer(parts[place])
        ]
        if not found:
            return []
        place, match = found[-1]
        column = f"{{{name}}}" if match[0] == value else f"{{{name}:d}}"
        parts[place : place + 1] = [parts[place][: match.start()], column, parts[place][match.end() :]]
    return parts


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    """Return the length of the sequences' common prefix."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def _wildcard(folder: str) -> str:
    return f"{folder.partition('=')[0]}=*" if "=" in folder else "*"
