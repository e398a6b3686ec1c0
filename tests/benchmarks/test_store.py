import pytest

from benchmarks import code_version, harness, store

FILES = {
    "benchmarks/job.py": "from benchmarks import helper\nfrom pyg_mer import Layer",
    "benchmarks/helper.py": "STEPS = 1",
    "pyg_mer/__init__.py": "from pyg_mer.a import Layer\nfrom pyg_mer.b import Other",
    "pyg_mer/a/__init__.py": "from pyg_mer.checks import check",
    "pyg_mer/a/loaded_by_name.py": "SCALE = 1",
    "pyg_mer/b/__init__.py": "Other = 1",
    "pyg_mer/checks.py": "def check():\n 'Checks.'\n raise ValueError('Bad.')",
}


def digest(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return code_version.digest(frozenset([root / "benchmarks/job.py"]), root)


@pytest.mark.parametrize(
    ("name", "text", "matters"),
    [
        ("benchmarks/helper.py", "STEPS = 2", True),
        ("pyg_mer/a/loaded_by_name.py", "SCALE = 2", True),
        ("pyg_mer/checks.py", "def check():\n return", True),
        ("pyg_mer/checks.py", "def check():\n 'Tests.'\n raise ValueError('Wrong.')  # Why", False),
        ("pyg_mer/checks.py", "def check():\n raise Bad\ndef conversion():\n return 'Do.'", False),
        ("pyg_mer/b/__init__.py", "Other = 2", False),
    ],
)
def test_the_digest_follows_the_code_that_can_run(tmp_path, name, text, matters):
    before, after = digest(tmp_path / "a", FILES), digest(tmp_path / "b", FILES | {name: text})
    assert (before != after) == matters


def test_a_plain_import_of_the_package_reaches_all_of_it(tmp_path):
    files = FILES | {"benchmarks/job.py": "import pyg_mer"}
    assert digest(tmp_path / "a", files) != digest(
        tmp_path / "b", files | {"pyg_mer/b/c.py": "C = 1"}
    )


def test_a_result_is_reused_only_for_its_code_and_machine(tmp_path, monkeypatch):
    def get(value, *flags, key="key"):
        options = harness.argument_parser(None).parse_args(["--out", str(tmp_path), *flags])
        return store.Results("name", options).get(key, lambda: value)

    assert [get(1), get(2)] == [1, 1]
    monkeypatch.setattr(store, "code_version", lambda _: "other")
    assert [get(3, "--stored"), get(4), get(5)] == [1, 4, 4]
    monkeypatch.setattr(store, "environment", lambda _: {"cpu": "other"})
    assert [get(6, "--stored"), get(7)] == [4, 7]
    with pytest.raises(LookupError, match="--stored"):
        get(8, "--stored", key="new")
