"""Every Python block of the README and the manual, as a reader would paste it."""

import pytest

from tests.manual.pages import ROOT, script

MANUAL = [page for page in sorted(ROOT.glob("docs/*.md")) if script(page)]


@pytest.mark.manual
@pytest.mark.filterwarnings("error:Some runs failed")
@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_page_runs(page):
    exec(compile(script(page), page, "exec"), {"__name__": "__main__"})


@pytest.mark.manual
def test_the_readme_finds_the_noise_levels_of_the_nile():
    names = {"__name__": "__main__"}
    exec(compile(script(ROOT / "README.md"), "README.md", "exec"), names)
    # Durbin and Koopman's maximum likelihood estimates of the two variances.
    for name, variance in (("sigma", 1469), ("noise", 15099)):
        draws = names["idata"].posterior[name]
        assert abs(draws.mean() - variance**0.5) < draws.std()


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_page_asserts_its_answers(page):
    assert "assert " in script(page)


def test_blocks_keep_their_lines_and_other_languages_are_left_out(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na = 1\n```\n```sh\nls\n```\n- b\n  ```python\n  b = 2\n  ```\n")
    assert script(page).splitlines() == ["", "a = 1", *[""] * 6, "b = 2"]
