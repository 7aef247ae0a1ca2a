"""Sphinx's settings, for `make docs`."""

from ewa import __version__

project, release = "ewa-engine", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"  # so that `name` is code in docstrings, as it is in Markdown
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give shapes, which say more
napoleon_use_ivar = True
html_theme = "alabaster"
html_theme_options = {"description": "Monte Carlo for exponentially weighted aggregation", "page_width": "1200px"}
html_show_copyright = False
