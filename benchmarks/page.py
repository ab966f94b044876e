"""How long the report takes to draw in headless Chromium, for a small and a large simulated fab.

python benchmarks/page.py                         # the times
python benchmarks/page.py docs/images/report.png  # and a picture of the demo's, after a backfill
"""

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, Page, sync_playwright

from vm.config import load_config
from vm.demo import write_demo
from vm.pipeline import jobs
from vm.report.contents import Contents, read_contents
from vm.report.page import render
from vm.simulate import simulate

COPIES = 84
FLAGS = ["--disable-gpu", "--disable-3d-apis", "--disable-quic", "--disable-background-networking"]


def replayed(folder: Path) -> Contents:
    fab = simulate()
    config = load_config(fab.write(folder, name="simulated polish", layout="summary", maintenance_log=True))
    jobs.backfill(config, every=pd.Timedelta("1h"))
    return read_contents(config, fab.summary["processed_at"].max().ceil("h"))


def of_the_demo(folder: Path) -> Contents:
    config = load_config(write_demo(folder)[0])
    jobs.run(config)
    jobs.backfill(config)
    return read_contents(config, pd.Timestamp.now("UTC"))


def repeated(rows: pd.DataFrame) -> pd.DataFrame:
    """Repeat the same wafers many times, with noise, on twice the tools."""
    copies = [
        rows.assign(
            processed_at=rows["processed_at"] + pd.Timedelta(days=10 * (n // 2)),
            tool=rows["tool"] + "AB"[n % 2],
        )
        for n in range(COPIES)
    ]
    rows = pd.concat(copies).sort_values("processed_at", ignore_index=True)
    values = ["estimate", "lower", "upper", "measured", "baseline"]
    rows[values] += np.random.default_rng(0).normal(size=(len(rows), 1))
    return rows.assign(key=[f"W{number:06}" for number in rows.index])


def drawn(browser: Browser, contents: Contents, path: Path) -> Page:
    path.write_text(render(contents), encoding="utf-8")
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("body[aria-busy=false]")
    wafers = len(contents.targets[0].estimates)
    seconds = time.perf_counter() - started
    page.fill("#find", "10")
    page.fill("#find", "")
    search_s = time.perf_counter() - started - seconds
    print(
        f"| {wafers:,} | {path.stat().st_size / 1e6:.1f} MB | {seconds:.1f} s | {search_s:.1f} s |",
        flush=True,
    )
    return page


def main(pictures: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        small = replayed(Path(scratch))
        (target,) = small.targets
        rows = repeated(target.estimates)
        large = replace(target, estimates=rows, versions=target.versions[:0], events=target.events[:0])
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        print("| Wafers | File | Until all charts are drawn | The first search |\n|---|---|---|---|")
        drawn(browser, small, Path(scratch, "small.html"))
        drawn(browser, replace(small, targets=[large]), Path(scratch, "large.html"))
        for picture in pictures:
            page = drawn(browser, of_the_demo(Path(scratch, "demo")), Path(scratch, "demo.html"))
            page.locator("#find").blur()
            box = page.locator("[data-chart=trend]").nth(1).bounding_box()
            top = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"] + 8}
            page.screenshot(path=picture, full_page=True, clip=top)


if __name__ == "__main__":
    main(sys.argv[1:])
