"""What a command's error messages mean for its reply. Slurm's commands exit 0 after many errors."""

import re

# The reply is missing, or may have broken off.
BROKEN = re.compile(
    r"\bfatal:|timed out|Zero Bytes were transmitted|Connection (?:refused|reset)|Broken pipe"
    r"|Communication connection failure|Unable to contact slurm controller|Message (?:receive|send) failure"
    r"|Unexpected (?:message received|missing socket)|Insane message length|Malformed RPC"
    r"|unpack error|Protocol authentication error|Incompatible versions|Cannot allocate memory|Out of memory"
    r"|Problem talking to the database|slurm_(?:receive|load|persist)_|Invalid job format"
    r"|Incomplete job record",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    # Remarks on slurm.conf, which every command reads
    r"_parse_|Parse error in file|Parsing error|Ignoring|ignored|obsolete|defunct|deprecated"
    r"|no longer|has been removed|NodeNames?="
    r"|specified more than once|Duplicated? |slurm\.conf|cgroup|is invalid|Invalid \w*(?:Flag|Param)"
    # A name that does not resolve, such as a backup controller's, and a plugin that is not needed
    r"|getaddrinfo|get_addr_info|slurm_set_addr|Unable to resolve|plugin|dlopen|LD_PRELOAD"
    # sstat, about a job that has no step or has just ended
    r"|no steps running|couldn't get steps|Invalid job id",
    re.IGNORECASE,
)
_ERROR = re.compile(r"\berror\b", re.IGNORECASE)
_WARNING = re.compile(r"(?:^|: )(?:warning|debug\d?):", re.IGNORECASE)


def complaints(stderr: str) -> list[str]:
    """The lines that tell of an error which is not known to be harmless."""
    return [line for line in stderr.split("\n") if _is_complaint(line)]


def _is_complaint(line: str) -> bool:
    # squeue lists every job also when its query for the partitions fails.
    if _WARNING.search(line) or "slurm_load_partitions" in line:
        return False
    return bool(BROKEN.search(line) or (_ERROR.search(line) and not _HARMLESS.search(line)))
