"""slurmdbd's settings, as `sacctmgr show config` prints them."""

import re

from otel_slurm.slurm.privacy import private_words

SHOWS_WRONG_PRIVATE_DATA = "26.05"  # from then on, sacctmgr prints slurm.conf's value as slurmdbd's
_SETTING = re.compile(r"^(\w+) *= *(.*)", re.MULTILINE)


class DatabaseConfig:
    def __init__(self, text: str) -> None:
        # slurmdbd's own settings follow those of slurm.conf, so the last of each is the one that counts.
        self.settings: dict[str, str] = dict(_SETTING.findall(text))

    @property
    def private_data(self) -> frozenset[str] | None:
        """What slurmdbd hides from ordinary users, or None if this release does not tell."""
        if self.settings.get("SLURMDBD_VERSION", "") >= SHOWS_WRONG_PRIVATE_DATA:
            return None
        return private_words(self.settings.get("PrivateData", ""))

    def is_root_or_slurm_user(self, uid: int) -> bool:
        return uid == 0 or self.settings.get("SlurmUser", "").endswith(f"({uid})")
