import importlib
import inspect
import re
from pathlib import Path

import pytest

import fastsr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
OFFERED = [getattr(fastsr, name) for name in fastsr.__all__]
MODULES = ["fastsr", "fastsr.plot", "fastsr.registration.landmarks"]
MODULES += [each.__name__ for each in OFFERED if inspect.ismodule(each)]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_has_everything_public(module):
    # Building the manual then fails for any name of the module that gets no entry.
    assert f".. automodule:: {module}\n" in (ROOT / "docs" / "reference" / f"{module}.rst").read_text(encoding="utf-8")
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in importlib.import_module(module).__all__ if not re.search(rf"`{name}\b", page)] == []


def test_the_public_names_have_every_keyword():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in fastsr.super_resolve.__kwdefaults__ if f"`{name}`" not in page] == []


def test_the_gallery_in_the_repository_shows_every_example():
    page = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    scripts = {path.stem for path in (ROOT / "examples").glob("*.py")} - {"he_kondi", "panels"}
    assert set(re.findall(r"examples/(\w+)\.py\)", page)) == set(re.findall(r"images/(\w+)\.jpg", page)) == scripts
