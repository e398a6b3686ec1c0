import shutil
import subprocess
import sys

import pytest

from benchmarks import harness, ppi, publish, store
from benchmarks.accelerate import timing

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def results(tmp_path, monkeypatch):
    """Opens the store as a new run at the given commit would."""

    def at(commit, *flags, name="name"):
        monkeypatch.setattr(store, "present_commit", lambda: commit)
        options = harness.argument_parser(None).parse_args(["--out", str(tmp_path), *flags])
        return store.Results(name, options)

    return at


def commits(run):
    return {row["key"]: row["commit"] for row in store.read_rows(run.path).values()}


def test_a_result_is_reused_at_any_commit_and_keeps_its_own(results):
    assert results("a").get("old", lambda: 1) == 1
    run = results("b")
    assert [run.get("old", lambda: 2), run.get("new", lambda: 3)] == [1, 3]
    assert commits(run) == {"old": "a", "new": "b"}


def test_only_stored_takes_the_results_of_another_machine(results, monkeypatch):
    results("a").get("key", lambda: 1)
    monkeypatch.setattr(store, "environment", lambda _: {"cpu": "other"})
    assert results("b", "--stored").get("key", lambda: 2) == 1
    assert results("a").get("key", lambda: 3) == 3
    with pytest.raises(LookupError, match="--stored"):
        results("a", "--stored").get("new", lambda: 4)


def test_remeasuring_resumes(results):
    for key in "first", "second":
        results("a").get(key, lambda: 1)
    assert results("b", "--remeasure").get("first", lambda: 2) == 2
    run = results("b", "--remeasure")
    assert commits(run) == {"first": "b", "second": "a"}
    assert [run.get("first", lambda: 3), run.get("second", lambda: 3)] == [2, 3]
    assert commits(run) == {"first": "b", "second": "b"}


@pytest.mark.parametrize("commit", ["a-dirty", "unknown"])
def test_remeasuring_trusts_only_a_clean_commit(results, commit):
    results(commit).get("key", lambda: 1)
    assert results(commit).get("key", lambda: 2) == 1
    run = results(commit, "--remeasure")
    assert [run.get("key", lambda: 3), run.get("key", lambda: 4)] == [3, 3]


def test_stored_and_remeasure_exclude_each_other(results, capsys):
    with pytest.raises(SystemExit):
        results("a", "--stored", "--remeasure")
    assert "not allowed with" in capsys.readouterr().err


def git(root, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *settings, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=root, text=True).strip()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def checkout(tmp_path):
    for name in "pyg_mer/a.py", "benchmarks/a.py", "benchmarks/results/a.md", "README.md":
        write(tmp_path / name, "old")
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "Begin")
    return tmp_path


@needs_git
@pytest.mark.parametrize(
    ("changed", "mark"),
    [
        ("pyg_mer/a.py", "-dirty"),
        ("pyg_mer/new.py", "-dirty"),
        ("benchmarks/a.py", "-dirty"),
        ("examples/new.py", "-dirty"),
        ("benchmarks/results/a.md", ""),
        ("benchmarks/results/raw/new.jsonl", ""),
        ("README.md", ""),
    ],
)
def test_only_changed_code_marks_the_commit(checkout, changed, mark):
    write(checkout / changed, "changed")
    assert store.present_commit(checkout) == git(checkout, "rev-parse", "HEAD")[:7] + mark


@needs_git
def test_a_copied_tree_has_no_commit_even_inside_a_checkout(checkout):
    write(checkout / "copy/pyg_mer/a.py", "old")
    assert store.present_commit(checkout / "copy") == "unknown"


@needs_git
def test_the_commit_is_unknown_without_git(checkout, monkeypatch):
    monkeypatch.setenv("PATH", str(checkout))
    assert store.present_commit(checkout) == "unknown"


def test_a_page_names_the_commits_of_the_results_it_shows(results, tmp_path, monkeypatch):
    # The keys hold the number of threads, so the script's process is held to one.
    keys = [[arguments, 1] for arguments in ppi.RUNS.values()]
    results("a", name="ppi").get(keys[0], lambda: [1, 1])
    results("b-dirty", name="ppi").get(keys[1], lambda: [2, 2])
    for key in keys:
        results("c", name="ppi").get(key, lambda: [3, 3])
    for keep in False, True:
        times = {timing.OURS: 1, timing.AS_WRITTEN: 2}
        results("c", name="ppi").get(["step", 1024, 1, keep], times.copy)
    results("d", name="ppi").get("not shown", lambda: [4, 4])
    monkeypatch.chdir(store.ROOT)
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS":
        monkeypatch.setenv(name, "1")
    publish.write_page("ppi", tmp_path, [f"--out={tmp_path}", "--stored"])
    assert "at commits `a`, `b-dirty`, `c`, on" in (tmp_path / "ppi.md").read_text("utf-8")


@pytest.mark.parametrize("flags", [[], ["--stored"], ["--remeasure"]])
def test_publish_passes_on_what_to_measure(tmp_path, monkeypatch, flags):
    calls = []
    monkeypatch.setattr(publish, "write_page", lambda name, out, arguments: calls.append(arguments))
    monkeypatch.setattr(sys, "argv", ["publish", f"--out={tmp_path}", "--pages", "ppi", *flags])
    publish.main()
    assert [[each for each in call if "=" not in each] for call in calls] == [flags]
