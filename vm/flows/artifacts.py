"""What a run shows in the Prefect UI."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

import pandas as pd
from prefect.artifacts import create_markdown_artifact

from vm.config import Config
from vm.flows.names import slug
from vm.pipeline.jobs import Outcome
from vm.report import sentences
from vm.report.trend_image import trend_png
from vm.results.status import Status
from vm.schemas.names import shown

_MOST_ROWS = 50


def counts(outcome: Outcome, status: Status) -> str:
    notes = [*sentences.details(outcome), *outcome.intake.notes]
    stored = f"In the store: {status.runs:,} runs, {status.measured:,} of them measured."
    return f"**{sentences.account(outcome)}**\n\n{_bullets(notes)}\n\n{stored}"


def alerts(status: Status) -> str:
    return _bullets(f"{alert.kind}: {alert.message}" for alert in status.alerts) or "No alerts."


def quarantine(status: Status) -> str:
    if status.quarantine.empty:
        return "The quarantine is empty."
    newest = status.quarantine.tail(_MOST_ROWS)[::-1]
    rows = [
        (f"{row.found_at:%Y-%m-%d %H:%M}", row.kind, row.source, row.key, row.reason)
        for row in newest.itertuples()
    ]
    table = _table(["Found (UTC)", "Kind", "File", "Wafer", "Reason"], rows)
    return f"{table}\n\nThe newest {len(rows):,} of {len(status.quarantine):,}. `vm quarantine` lists all."


def comparison(outcome: Outcome) -> str:
    return "\n\n".join(
        f"**{escaped(compared.target)}**\n\n{_bullets(sentences.verdict(compared))}"
        for compared in outcome.comparisons
    )


def chart(estimates: pd.DataFrame) -> str:
    if estimates["estimate"].isna().all():
        return "There is no estimate to draw yet."
    image = base64.b64encode(trend_png(estimates)).decode()
    # An image artifact would also print the whole data URI.
    return f"![Estimates and measurements](data:image/png;base64,{image})"


def measure_next(status: Status) -> str:
    rows = [
        (shown(pick.key), shown(pick.tool), f"{pick.processed_at:%Y-%m-%d %H:%M}", pick.why)
        for pick in status.picks.itertuples()
    ]
    return _table(["Wafer", "Tool", "Processed (UTC)", "Why"], rows) if rows else "No wafer is proposed."


def publish(config: Config, pages: dict[str, str]) -> None:
    """Store markdown pages by title. Under its key, the UI lists a page's versions from all runs."""
    for title, markdown in pages.items():
        create_markdown_artifact(markdown, f"{slug(config.name)}-{title.lower().replace(' ', '-')}", title)


def escaped(text: str) -> str:
    """Text from users' files stays text: the UI would render its HTML and markdown."""
    return re.sub(r"[\\`*_\[\]|~#$]", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
