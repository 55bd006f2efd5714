"""The manual as a site, by `make docs`. Its source is the whole repository, so that the pages' links work in both."""

from importlib import metadata

project = "analogbnn"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_external_toc"]
include_patterns = ["README.md", "CHANGELOG.md", "calibration_data/README.md", "docs/*.md", "docs/*.rst"]
external_toc_path = "docs/contents.yml"
myst_heading_anchors = 2
default_role = "code"
autodoc_typehints = "none"
html_theme = "furo"
html_show_copyright = False
