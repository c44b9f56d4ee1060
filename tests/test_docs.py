"""Every example in the README and the docs runs, in order, offline, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pytorch.launch import LOOPBACK

PROJECT = Path(__file__).resolve().parent.parent
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^(<!-- not run: [^\n]+ -->\n)?```(python|sh)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)


def program_of(page):
    """One Python program for a page, so that an example can use what those before it made."""
    # A page opens with its task, so the section that makes its input comes last, and runs first.
    task, _, stand_ins = page.read_text().partition("\n## Stand-in data\n")
    lines = []
    for excuse, language, code in EXAMPLE.findall(stand_ins + task):
        if language == "python":
            compile(code, page.name, "exec")
        if not excuse:
            shell = f"__import__('subprocess').run(['bash', '-euc', {code!r}], check=True)"
            lines.append(code if language == "python" else shell)
    return "\n".join(lines)


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path):
    optional = (
        r"\b(torch|lightning|accelerate|transformers|trl|PIL|soundfile|duckdb|polars|pandas)\b"
    )
    for module in re.findall(optional, program_of(page)):
        pytest.importorskip(module)
    (tmp_path / "examples.py").write_text(program_of(page))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "examples.py"],
        cwd=tmp_path,
        env=os.environ | LOOPBACK | {"CACHEPIPE_OFFLINE": "1", "PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search("CachepipeWarning|cachepipe: warning", done.stderr), done.stderr


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if str(page.relative_to(PROJECT)) not in readme] == []
