"""Slurm's PrivateData setting."""

# Not "cloud": before 23.02 that word shows powered-down nodes, and it hides nothing.
_WORDS = ("accounts", "events", "jobs", "nodes", "partitions", "reservations", "usage", "users")


def private_words(setting: str) -> frozenset[str]:
    """What the setting hides from ordinary users. Like Slurm, this finds each singular anywhere in it."""
    setting = setting.lower()
    return frozenset(word for word in _WORDS if word.removesuffix("s") in setting or "all" in setting)
