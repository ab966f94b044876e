"""The report: one HTML file that holds its own data, styles and scripts."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd

from vm.config import Config
from vm.pipeline.export import check_destination
from vm.report import attention, sentences
from vm.report.chart_data import decimals_of, packed_charts, tools_of
from vm.report.contents import Contents, read_contents
from vm.report.verdict import verdict_of
from vm.schemas.names import shown
from vm.store.atomic import replacing

__all__ = ["render", "write_report"]

_ASSETS = files("vm.report") / "assets"
_SCRIPTS = ("plotting.js", "trend.js", "accuracy.js", "page.js")


def write_report(config: Config, path: Path) -> None:
    """Write the page for what the config's store holds. The file appears whole or not at all."""
    contents = read_contents(config, pd.Timestamp.now("UTC"))
    check_destination(path, config)
    with replacing(path) as temporary:
        temporary.write_bytes(render(contents).encode())


def render(contents: Contents) -> str:
    scripts = [
        (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS),
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("vm.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"shown": shown, "written": _written}
    templates.tests["known"] = pd.notna
    templates.globals |= vars(contents) | {
        "attention": attention,
        "decimals_of": decimals_of,
        "sentences": sentences,
        "tools_of": tools_of,
        "verdict_of": verdict_of,
    }
    return templates.get_template("page.jinja").render(
        charts=packed_charts(contents), scripts=scripts, policy=_policy(scripts)
    )


def _policy(scripts: list[str]) -> str:
    """The browser may run these very scripts, and fetch nothing. Saving a chart as a picture needs blobs."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'"
    )


def _written(value: float | pd.Timestamp | None, style: str = ",") -> str:
    return "\N{EN DASH}" if pd.isna(value) else format(value, style)
