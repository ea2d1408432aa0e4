"""After a restore, what was counted since the backup counts once, also if members were folded meanwhile."""

import random
from collections import Counter

import pytest

from tests.engine.test_counters import Counting, churn


@pytest.mark.parametrize("seed", range(6))
def test_a_histogram_counts_each_value_once(seed):
    chance, counting, truth = random.Random(seed), Counting(), Counter()

    def waits():
        pools = chance.choice((10, 100))  # so that the largest change
        observed = [each for each in churn(chance, Counter()) if each[0].bounds]
        observed = [(metric, (f"p{chance.randrange(pools)}{pools}",), wait) for metric, _, wait in observed]
        truth.update(waits_seconds_count=len(observed), waits_seconds_sum=sum(each[2] for each in observed))
        return observed

    for _ in range(6):
        counting(waits())
    counting.tables.save()
    since_backup = [waits() for _ in range(12)]
    for observed in since_backup:
        counting(observed, chance.choice((60, 3600)))
    published, counting.tables = counting.tables, counting.tables.as_last_saved()
    counting.restart()
    for observed in [*since_backup, waits()]:
        counting(observed, withhold=True)
    counting.evaluator.take_up_later(published)
    counting.settle()
    assert {name: counting.increase(name) for name in truth} == truth
