"""The tutorial and the how-to pages, done as a reader would do them.

Each `sh` and `python` block is run. A `text` block quotes lines, in order, of what the block before it
printed. In a quote, `...` stands for anything, and a figure with a decimal point or a percent sign may be
off by a quarter, so that a better model does not outdate the pages.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("prefect")

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
ADDRESS = "http://127.0.0.1:8000"  # the pages' service, which gets a free port here
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^[^\n]*<<'END'\n.*?^END$|^[^\n]+", re.MULTILINE | re.DOTALL)
FIGURE = re.compile(r"([+-]?\d+\.\d+|[+-]?\d+(?=%))")


def fits(quote, line):
    """Return whether a line of output is the one that a page quotes."""
    parts = FIGURE.split(" ".join(quote.split()))
    words = (re.escape(part).replace(re.escape("..."), ".*") for part in parts[::2])
    found = re.fullmatch(r"([+-]?\d+(?:\.\d+)?)".join(words).replace(r".*\ .*", ".*"), " ".join(line.split()))
    quoted = [float(figure) for figure in parts[1::2]]
    return bool(found) and list(map(float, found.groups())) == pytest.approx(quoted, rel=0.25)


class Reader:
    """A reader types the pages' commands. `vm` runs in this process, which saves its imports."""

    def __init__(self, demo, command, monkeypatch, capsys, cleanup):
        self.demo = demo
        self.command = command
        self.monkeypatch = monkeypatch
        self.capsys = capsys
        self.cleanup = cleanup
        self.address = ADDRESS

    def sh(self, block):
        commands = (part for line in COMMAND.findall(block) for part in line.split(" && "))
        return "".join(map(self._run, commands))

    def python(self, block):
        self.monkeypatch.syspath_prepend(Path.cwd())
        exec(block.replace(ADDRESS, self.address), {})
        return self.capsys.readouterr().out

    def _run(self, line):
        match shlex.split(line.splitlines()[0]):
            case ["cd", folder]:
                self.monkeypatch.chdir(folder)
                return ""
            case ["vm", "demo", *folder]:
                return self._copy_demo(*folder)
            case ["vm", "api", *arguments]:
                return self._start_service(arguments)
            case ["vm", *arguments]:
                return self._vm(*arguments)
        return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout

    def _vm(self, *arguments):
        code, output = self.command(*arguments)
        assert code == 0, output
        return output

    def _copy_demo(self, folder="vm-demo"):
        """Run `vm demo` for the first page, and give each page a copy of its folder."""
        output = self.demo / "output.txt"
        if not output.exists():
            with pytest.MonkeyPatch.context() as elsewhere:
                elsewhere.chdir(self.demo)
                output.write_text(self._vm("demo"), encoding="utf-8")
        shutil.copytree(self.demo / "vm-demo", folder)
        return output.read_text(encoding="utf-8")

    def _start_service(self, arguments):
        code = "from vm.cli import main; main()"
        command = [sys.executable, "-c", code, "api", *arguments, "--port", "0"]
        service = self.cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.cleanup.callback(service.terminate)
        greeting = service.stdout.readline()
        self.address = greeting.split()[-1]
        return greeting.replace(self.address, ADDRESS)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture
def reader(server, demo, command, monkeypatch, capsys, tmp_path):
    """Yield a reader in a folder that stands for the checkout."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        yield Reader(demo, command, monkeypatch, capsys, cleanup)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_print_what_it_quotes(page, reader):
    output = ""
    wrong = []
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language != "text":
            output = {"sh": reader.sh, "python": reader.python}[language](block)
            continue
        lines = iter(output.splitlines())
        if missing := [quote for quote in block.splitlines() if not any(fits(quote, line) for line in lines)]:
            wrong.append(f"{page.name} quotes\n{missing[0]}\nbut the output is\n{output}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("line", "is_fitting"),
    [
        ("  drift  B  2025-01-06 08:00  +9.1  of 141", True),
        ("drift B 2025-01-06 08:00 -9.1 of 141", False),
        ("drift B 2025-01-06 08:00 +19.1 of 141", False),
        ("drift B 2025-01-06 08:00 +9.1 of 142", False),
        ("drift C 2025-01-06 08:00 +9.1 of 141", False),
    ],
)
def test_a_quote_holds_its_words_counts_and_figures(line, is_fitting):
    assert fits("drift B ... +9.5 of 141", line) == is_fitting
