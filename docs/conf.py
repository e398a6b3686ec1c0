"""The site: sphinx-build -EW -c docs . build/site

Its source is the whole repository, so that a link means the same there as in the Markdown.
"""

import tomllib
from pathlib import Path

from sphinx.addnodes import pending_xref

project = "pyg_mer"
release = tomllib.loads(Path("../pyproject.toml").read_text())["project"]["version"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_external_toc"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "benchmarks/results/*.md"]
exclude_patterns = [".*", "build", "data"]
external_toc_path = "docs/toc.yml"
myst_heading_anchors = 4

default_role = "literal"  # Docstrings mark code as Markdown does.
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_default_options = {
    "members": True,
    # The classes at which to stop: their members are documented by their own projects.
    "inherited-members": "Module, MessagePassing, BasicGNN, BaseEstimator, _MetadataRequester",
    "exclude-members": (
        "convergence_warning, edge_updater, extra_repr, propagate, reset_parameters, "
        "set_score_request"
    ),
}
napoleon_use_ivar = True

html_theme = "furo"
pygments_style = "friendly"
html_title = f"{project} {release}"
html_show_copyright = False


def unlink_folders(app, doctree):
    """A forge can list a folder, and the site cannot. Links to files become downloads."""
    page = Path(doctree["source"])
    for link in list(doctree.findall(pending_xref)):
        if link["reftype"] == "myst" and (page.parent / link["reftarget"]).is_dir():
            link.replace_self(link.children)


def setup(app):
    app.connect("doctree-read", unlink_folders)
