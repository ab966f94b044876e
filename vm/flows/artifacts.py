"""The markdown pages that a run publishes as artifacts in the Prefect UI."""

import base64
import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from prefect.artifacts import create_markdown_artifact

from vm.config import Config
from vm.flows.names import slug
from vm.history.series import LIVE
from vm.pipeline.jobs import Outcome
from vm.report import sentences, summary
from vm.report.trend_image import trend_svg
from vm.results.quarantine import gravest_first
from vm.results.status import Status
from vm.schemas.names import shown

_MOST_ROWS = 50


def counts(outcome: Outcome, status: Status) -> str:
    headline, *others = filter(None, [summary.set_aside(outcome), sentences.account(outcome)])
    stored = (
        f"In the store: {status.runs:,} runs, {status.measured:,} of them measured. "
        f"Entries in the quarantine: {len(status.quarantine):,}."
    )
    return "\n\n".join(
        [f"**{headline}**", *others, _bullets([*sentences.details(outcome), *outcome.notes]), stored]
    )


def alerts(status: Status) -> str:
    conditions = _bullets(f"{alert.kind}: {alert.message}" for alert in status.conditions) or "No alerts."
    changes = _bullets(change.message for change in status.changes)
    return f"{conditions}\n\n**Changes on the tools**\n\n{changes}" if changes else conditions


def quarantine(status: Status) -> str:
    if status.quarantine.empty:
        return "The quarantine is empty."
    listed = gravest_first(status.quarantine).head(_MOST_ROWS)
    rows = [
        (f"{row.found_at:%Y-%m-%d %H:%M}", row.kind, row.source, row.key, row.reason)
        for row in listed.itertuples()
    ]
    table = _table(["Found (UTC)", "Kind", "File", "Wafer", "Reason"], rows)
    scope = f"{len(rows):,} of {len(status.quarantine):,} entries: files first, then runs, then the rest."
    return f"{table}\n\n{scope} `vm quarantine --out` writes all."


def comparison(outcome: Outcome) -> str:
    return "\n\n".join(
        f"**{escaped(compared.target)}**\n\n{_bullets(sentences.verdict(compared))}"
        for compared in outcome.comparisons
    )


def chart(config: Config, estimates: pd.DataFrame) -> str:
    if estimates["estimate"].isna().all():
        return "There is no estimate to draw yet."
    image = base64.b64encode(trend_svg(config, estimates).encode()).decode()
    # An image artifact would also print the whole data URI.
    return f"![Estimates and measurements](data:image/svg+xml;base64,{image})"


def wafers_at_risk(status: Status) -> str:
    sections = []
    for target, risks in status.at_risk.items():
        sections += [f"**{escaped(target)}**", sentences.at_risk(status, target)]
        if len(risks):
            header = ["Wafer", "Tool", "Processed (UTC)", "State", "Against its limits"]
            sections.append(_table(header, map(_risk_cells, risks.head(_MOST_ROWS).itertuples())))
        if len(risks) > _MOST_ROWS:
            sections.append(f"These are the worst and newest {_MOST_ROWS}. `vm report` lists more.")
    return "\n\n".join(sections) or "The config has no `[specs]`, so there is no risk to tell."


def _risk_cells(row: Any) -> list[str]:
    wafer = [shown(row.key), shown(row.tool), f"{row.processed_at:%Y-%m-%d %H:%M}"]
    return [*wafer, row.state, sentences.against_limits(row, ".5g")]


def measure_next(status: Status) -> str:
    rows = [
        (shown(pick.key), shown(pick.tool), f"{pick.processed_at:%Y-%m-%d %H:%M}", pick.why)
        for pick in status.picks.itertuples()
    ]
    return _table(["Wafer", "Tool", "Processed (UTC)", "Why"], rows) if rows else "No wafer is proposed."


def publish(config: Config, outcome: Outcome, status: Status, estimates: pd.DataFrame) -> None:
    """Store a job's pages. Under its key, the UI lists a page's versions from all runs."""
    pages = {
        "Counts": counts(outcome, status),
        "Estimate against baseline": comparison(outcome),
        "Chart": chart(config, estimates),
        "Quarantine": quarantine(status),
    }
    if outcome.series == LIVE:
        pages |= {
            "Wafers at risk": wafers_at_risk(status),
            "Measure next": measure_next(status),
            "Alerts": alerts(status),
        }
    else:
        pages = {f"Backfill {title.lower()}": page for title, page in pages.items()}
    for title, markdown in pages.items():
        create_markdown_artifact(markdown, f"{slug(config.name)}-{title.lower().replace(' ', '-')}", title)


def escaped(text: str) -> str:
    """Escape text from users' files. The UI would render its HTML and markdown, and link its addresses."""
    plain = re.sub(r"[\\`*_\[\]|~#$]", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
    # Addresses are looked for after backslashes have been read, so only a tag in their midst hides them.
    return re.sub(r"(?i)(?<=www)\.|:(?=//)|(?<=\S)@", r"<span></span>\g<0>", plain)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
