"""Builds the manual: ``python -m sphinx -W docs SITE``. It needs the extra ``docs``, and no network."""

import importlib
import inspect
import logging
import re
from pathlib import Path

from sphinx.util.logging import getLogger

import fastsr

DOCS = Path(__file__).parent
logging.getLogger("fastsr").setLevel(logging.WARNING)  # a dependency of the theme turns on all INFO messages

project, release = "fastsr", fastsr.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["gallery.md"]  # it stands in for the gallery in the repository
default_role = "py:obj"
myst_heading_anchors = 3
html_theme, html_title, html_show_copyright = "furo", "fastsr", False
html_static_path, html_css_files = ["static"], ["manual.css"]

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]  # the usual style garbles "gains, offsets : ndarray"
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "examples",
    "filename_pattern": ".",
    "ignore_pattern": r"(he_kondi|panels)\.py",
    "within_subsection_order": "FileNameSortKey",
    "run_stale_examples": True,  # their results change with the package
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "min_reported_time": 1000,  # seconds: a first run's time is mostly that of compiling
    "show_signature": False,
}

_OUTSIDE = {"index": "README.md", "changelog": "CHANGELOG.md"}  # pages that start with a file of the repository's root
_LINKS = {  # as they work in the repository, and in the site
    r"\]\(docs/": "](",
    r"\]\((\.\./)?CHANGELOG\.md": "](changelog.md",
    r"\]\(gallery\.md": "](examples/index.rst",
    r"\]\(\.\./(examples/\w+)\.py": r"](\1.rst",
}


def _adapt_page(app, name, source):
    if name in _OUTSIDE:
        app.env.note_dependency(path := DOCS.parent / _OUTSIDE[name])
        source[0] = f"{path.read_text('utf-8')}\n{source[0]}"
    for pattern, target in _LINKS.items():
        source[0] = re.sub(pattern, target, source[0])


def _is_internal(app, what, name, member, skip, options):
    """Leave out the methods that only fastsr's own stages call: those that ``api.md`` does not name."""
    if what == "module" or re.search(rf"`{name}\b", (DOCS / "api.md").read_text("utf-8")):
        return None
    return True


def _check_reference(app, env):
    """Warn of each public name that has no entry."""
    domain = env.domains["py"]
    for module in map(importlib.import_module, domain.modules):
        for name in module.__all__:
            if f"{module.__name__}.{name}" not in domain.objects and not inspect.ismodule(getattr(module, name)):
                getLogger(__name__).warning("the reference lacks %s.%s", module.__name__, name)


def setup(app):
    """Connect the functions above."""
    app.connect("source-read", _adapt_page)
    app.connect("autodoc-skip-member", _is_internal)
    app.connect("env-check-consistency", _check_reference)
