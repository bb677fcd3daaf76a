"""Build the manual with ``python -m sphinx -W -b html doc doc/_build/html``."""

from importlib import metadata

project = "skcig"
copyright = "the skcig developers"
release = metadata.version("skcig")

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

# The docstrings give the types in words.
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "skcig"
html_show_sourcelink = False
html_sidebars = {"quickstart": [], "development": []}
html_theme_options = {"navbar_align": "left", "show_toc_level": 2}
