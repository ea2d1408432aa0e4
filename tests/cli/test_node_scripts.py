"""`otel-slurm node scripts`, the scripts that it installs, and what `node check` says of them."""

import subprocess

import pytest

from otel_slurm.node.notes import NoteReader
from tests.support.agent import cli
from tests.support.node_tree import MadeUpTree


@pytest.fixture
def tree(tmp_path):
    return MadeUpTree(tmp_path / "the-node's")


def node(tree, *arguments):
    return cli("node", *arguments, "--config", tree.config_file, "--listen", "127.0.0.1:0")


def install(tree):
    """As its output says. Returns the prolog."""
    lines = node(tree, "scripts", "--install", tree.folder).stdout.splitlines()
    tree.add_settings(*(line for line in lines if line.startswith("  ")))
    return tree.folder / "prolog.d/otel-slurm"


def test_check_follows_the_install(tree):
    report = node(tree, "check").stdout
    assert "slurm.conf has no Prolog of otel-slurm" in report
    assert "set PrologFlags=Contain" in report

    prolog = install(tree)
    assert prolog.read_text() in node(tree, "scripts").stdout
    report = node(tree, "check").stdout
    assert all(
        text in report for text in (f"{prolog} works", "epilog.d/otel-slurm works", "ok    PrologFlags")
    )
    assert not (tree.folder / "notes").exists()

    tree.add_settings("PrivateData=jobs")
    prolog.chmod(0o644)
    done = node(tree, "check")
    assert (done.returncode, "is not executable, which drains the node" in done.stdout) == (1, True)
    assert "any user of this node can read the prolog's notes" in done.stdout


def test_where_slurm_hides_jobs_other_users_cannot_read_the_notes(tree):
    tree.add_settings("PrivateData=jobs")
    subprocess.run([install(tree)], env={"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n1"}, check=True)
    assert [(tree.folder / name).stat().st_mode & 0o777 for name in ("notes", "notes/1.n1")] == [0o750, 0o640]


def test_a_folder_that_cannot_be_written_is_named(tree):
    done = node(tree, "scripts", "--install", tree.config_file / "below")
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)


def test_any_account_stays_text(tree):
    account = "$(touch x) `id` %s \\0 '\"\nSLURM_JOB_GPUS=3"
    tree.run_script("prolog", 1, SLURM_JOB_ACCOUNT=account)
    [note] = NoteReader(str(tree.folder / "notes")).read()
    assert (note.identity.account, note.identity.gpus) == (account, ())


def test_the_scripts_succeed_and_write_nothing_through_a_link(tree):
    (tree.folder / "elsewhere").mkdir()
    (tree.folder / "elsewhere/1.n1").write_text("kept")
    (tree.folder / "notes").symlink_to("elsewhere")
    for script in ("prolog", "epilog"):
        tree.run_script(script, 1)
    assert (tree.folder / "elsewhere/1.n1").read_text() == "kept"
