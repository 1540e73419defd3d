"""Every snippet in the README and the docs runs.

A page is one script in an empty folder: its Python blocks share a namespace, and its shell blocks
that start with `sagafold ` or `pytest ` run between them. A Python block whose first line is a
comment that names a file (`# shop.py`) is also saved under that name, for those commands to import.
A `pycon` block is a session in that namespace, and must print what it shows.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SESSION = (
    "import doctest as _d; "
    "_test = _d.DocTestParser().get_doctest({code!r}, {{}}, 'session', __file__, {line}); "
    "_test.globs = globals(); "
    "assert not _d.DocTestRunner(optionflags=_d.ELLIPSIS).run(_test, clear_globs=False).failed"
)


def script_of(page):
    """The page as Python, with each snippet on its own line numbers, so tracebacks point at it."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        language, code = block[2], dedent(block[3])
        lines += [""] * (text.count("\n", 0, block.start()) - len(lines))
        if language == "python":
            named = re.match(r"# (\w+\.py)\n", code)
            save = named and f"__import__('pathlib').Path({named[1]!r}).write_text({code!r})"
            lines += [save or "", *code.splitlines()]
        elif language == "pycon":
            lines += [SESSION.format(code=code, line=len(lines) + 1)]
        elif language == "bash" and code.startswith(("sagafold ", "pytest ")):
            shell = ["bash", "-e", "-o", "pipefail", "-c", code]
            lines += [f"__import__('subprocess').run({shell!r}, check=True)"]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page).strip()], ids=lambda page: page.name
)
def test_every_snippet_runs(page, tmp_path):
    script, folder = tmp_path / f"{page.name}.py", tmp_path / "empty"
    script.write_text(script_of(page), encoding="utf-8")
    folder.mkdir()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ran = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env={**os.environ, "PATH": path, "PYTHONPATH": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []
