import re
import tomllib
from pathlib import Path

import pytest
from torch_geometric.typing import WITH_TORCH_SPARSE

import pyg_mer

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.md")])


def read(path):
    return path.read_text(encoding="utf-8")


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [*filter(code_blocks, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in code_blocks(page):
        if "NeighborLoader" in block and not WITH_TORCH_SPARSE:
            pytest.skip("the rest needs torch_sparse")
        exec(compile(block, page, "exec"), names)  # A kernel reads the file it is defined in.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: pyg_mer\.(\w+)$", read(ROOT / "docs/api.md"), re.M)
    # The last two are not in __all__, as they need scikit-learn.
    public = [*pyg_mer.__all__, "ImbalancedLabelClassifier", "LabelledKFold"]
    assert sorted(listed) == sorted(public)
    assert not [name for name in public if not getattr(pyg_mer, name).__doc__]


def test_the_citation_has_the_current_version():
    version = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["version"]
    assert f"\nversion: {version}\n" in read(ROOT / "CITATION.cff")
