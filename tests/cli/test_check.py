from tests.support.agent import cli
from tests.support.daemons import free_port
from tests.support.receiver import Receiver
from tests.support.stand_in import DEMO_RECORDING, StandIn

ANY_PORT = ("--listen", "127.0.0.1:0")


def remedy_after(done, words):
    lines = done.stdout.splitlines()
    [index] = [i for i, line in enumerate(lines) if words in line and "Remedy" not in line]
    assert lines[index + 1].strip().startswith("Remedy: ")
    return lines[index].split()[0], lines[index + 1]


def test_a_sound_set_up_passes_and_really_exports(lab):
    with Receiver() as receiver:
        done = cli("check", *ANY_PORT, "--otlp-endpoint", receiver.url, env=lab.env)
    assert done.returncode == 0, done.stdout
    assert lab.run("sinfo -V").split()[-1] in done.stdout
    assert all(
        words in done.stdout for words in ("jobs: read in", "PrivateData", "MinJobAge", "series of 20000")
    )
    [request] = receiver.requests
    assert request.message.resource_metrics[0].scope_metrics[0].metrics[0].name == "slurm.agent.series.count"


def test_each_failure_has_its_remedy(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.answer("config", DEMO_RECORDING.replies["config"].text.replace("86400 sec", "30 sec"))
    slurm.behave("diag", "echo 'Munge encode failed' >&2; exit 255")
    nobody = f"http://127.0.0.1:{free_port()}"
    done = cli("check", *ANY_PORT, "--otlp-endpoint", nobody, "--max-series", "500", env=slurm.env)
    assert done.returncode == 1
    for words, verdict, remedy in [
        ("MinJobAge (30 s)", "FAIL", "raise MinJobAge"),
        ("diag: sdiag failed", "FAIL", "start munged"),
        ("Connection refused", "FAIL", "start the receiver"),
        ("jobs has more series than fit", "warn", "raise max_series"),
    ]:
        found = remedy_after(done, words)
        assert found[0] == verdict
        assert remedy in found[1]


def test_a_missing_command_is_a_finding():
    done = cli("check", *ANY_PORT, env={"PATH": "/nowhere"})
    assert done.returncode == 1
    assert "bin_dir" in remedy_after(done, "squeue is not on PATH")[1]
