"""Runs the code in the manual. The tests use it, and as a script it draws the pictures again."""

import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n!\[[^\]]*\]\((\S+)\))?", re.M | re.S)


def run(page, draws=False):
    """Runs a page's Python in one namespace, and its `fitling` commands, in a scratch folder."""
    namespace = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("examples").symlink_to(ROOT / "examples")
        for language, code, picture in BLOCK.findall(page.read_text(encoding="utf-8")):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            for line in re.findall(r"^fitling (.*)", code.replace("\\\n", ""), re.M):
                subprocess.run(
                    [sys.executable, "-m", "fitling.cli", *shlex.split(line, comments=True)],
                    check=True,
                )
            if picture and draws:
                pyplot.gcf().set_size_inches(6, 3.8)
                pyplot.savefig(page.parent / picture, dpi=100, metadata={"Software": None})
            pyplot.close("all")
    return namespace


if __name__ == "__main__":
    for page in PAGES:
        run(page, draws=True)
