"""The wheel, installed outside the checkout, holds the whole package and runs the README."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT, script

PACKAGE = "pymc_pathspace"


def python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], check=True, **options)


def modules(folder):
    return {path.relative_to(folder) for path in (folder / PACKAGE).rglob("*.py")}


@pytest.mark.wheel
def test_installed_wheel_runs_the_readme(tmp_path):
    # Built from a copy, because setuptools would pack whatever an earlier build left behind.
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / PACKAGE, source / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", site, wheel)

    assert (site / PACKAGE / "py.typed").is_file()
    # An editable install would otherwise supply any module that the wheel lacks.
    assert modules(site) == modules(ROOT)
    example = script(ROOT / "README.md")
    assert example, "the README has no Python block"
    origin = f"import {PACKAGE}\nassert {PACKAGE}.__file__.startswith({str(site)!r})\n"
    python("-c", origin + example, env=os.environ | {"PYTHONPATH": str(site), "MPLBACKEND": "agg"})
