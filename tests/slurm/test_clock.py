"""The controller's time, as the poller learns it, and what squeue works out with the host's."""

import random
import time
from types import SimpleNamespace

import pytest

from otel_slurm.slurm import clock as clock_module
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.clock import SlurmClock, host_lead
from otel_slurm.slurm.commands.time_used import with_true_elapsed
from tests.support.readings import NOW, job


@pytest.fixture
def host(monkeypatch):
    """`now` is the true time, and the host's clock is `ahead` of it."""
    host = SimpleNamespace(now=float(NOW), ahead=0)
    clocks = SimpleNamespace(time=lambda: host.now + host.ahead, monotonic=lambda: host.now - NOW)
    monkeypatch.setattr(clock_module, "time", clocks)
    return host


@pytest.mark.parametrize("seed", range(5))
def test_it_is_never_ahead_of_the_controller_and_gives_the_offset(host, seed):
    chance, clock = random.Random(seed), SlurmClock()
    assert (clock.is_known, clock.offset()) == (False, None)
    for reading in range(200):
        asked_at = host.now - NOW
        if reading == 0 or chance.random() < 0.7:  # otherwise sdiag fails
            host.now += chance.uniform(0, 0.05)
            told = int(host.now)
            host.now += 0.01 if reading == 0 else chance.choice([0.01, 0.01, 20])
            clock.note(told, asked_at)
        host.ahead = chance.choice([0, 180, -180, 7200, -400 * 86400])
        assert 0 <= round(NOW + asked_at - clock.at(asked_at), 3) <= 1.3
        assert clock.offset() == pytest.approx(host.ahead, abs=1 if host.ahead else 0)
        host.now += chance.uniform(5, 60)


@pytest.mark.parametrize("step", [-7200, 7200])
def test_it_follows_the_controller_s_own_step(host, step):
    clock = SlurmClock()
    clock.note(NOW, 0)
    host.now += 60
    clock.note(NOW + 60 + step, 60)
    assert clock.at(60) == NOW + 60 + step


def true_elapsed(host, before, after, shown, age, state="running"):
    clock = SlurmClock()
    clock.note(NOW, 0)
    host.ahead = before
    lead_before, host.ahead = host_lead(), after
    poll = SimpleNamespace(clock=clock, now=NOW, began=time.monotonic())
    return with_true_elapsed([job(1, state, start=NOW - age, elapsed=shown)], poll, lead_before)[0].elapsed


@pytest.mark.parametrize(
    "before, after, shown, age, right",
    [
        (0, 0, 70, 100, 70),
        (180, 180, 280, 100, 100),
        (-180, -180, 820, 1000, 1000),
        (-180, -180, None, 100, 100),  # INVALID
        (180, 180, 100, 100, 100),  # squeue ran on another host
        (180, 180, 580, 1000, 400),  # it was suspended for 600 s
        (-180, -180, 220, 1000, 400),
        (-180, -180, None, 1000, None),  # it was suspended for nearly all its time
        (180, -180, 1180, 1000, 1000),  # the clock was set while squeue ran
        (180, -180, 820, 1000, 1000),
        (180, -180, 580, 1000, None),
    ],
)
def test_time_used_is_put_on_the_controller_s_clock(host, before, after, shown, age, right):
    assert true_elapsed(host, before, after, shown, age) == pytest.approx(right, abs=1)


@pytest.mark.parametrize("state", ["suspended", "completed", "completing"])
def test_squeue_needs_no_clock_for_a_job_that_is_not_running(host, state):
    assert true_elapsed(host, 180, 180, 70, 1000, state) == 70


def test_a_replay_s_clock_stands_still():
    poll = PollContext(1, SlurmClock(recorded_at=NOW))
    poll.note_time(NOW + 500)
    assert (poll.now, poll.clock.offset()) == (NOW, None)
