"""The known causes of a failed query, each with its remedy."""

from otel_slurm.support.errors import SourceError


class ControllerUnreachable(SourceError):
    remedy = "start slurmctld, or check SlurmctldHost in the slurm.conf that the agent uses"


class MungeFailed(SourceError):
    remedy = "start munged on this host, with the cluster's key"


class AccessDenied(SourceError):
    remedy = "give the agent's user AdminLevel=Operator, or run it as SlurmUser"


class UnknownUser(SourceError):
    remedy = (
        "PrivateData refuses a user whom accounting does not know; add the agent's user, with the same "
        "uid on the controller, by `sacctmgr add user NAME account=ACCOUNT AdminLevel=Operator`"
    )


class NoSlurmConf(SourceError):
    remedy = "set slurm_conf, or SLURM_CONF, to the cluster's slurm.conf"


class RestUnreachable(SourceError):
    remedy = "start slurmrestd, or check its url"


class TokenProblem(SourceError):
    remedy = "get a new token with `scontrol token`, or set token_file or token_command so that it is renewed"


class QueryTooWide(SourceError):
    remedy = "raise MaxQueryTimeRange in slurmdbd.conf, or give the user AdminLevel=Operator"


# Slurm has no exit status for a cause, only these words.
_CAUSES: dict[str, type[SourceError]] = {
    "unable to contact slurm controller": ControllerUnreachable,
    "munge": MungeFailed,
    "permission denied": AccessDenied,
    "invalid user id": UnknownUser,
    "malformed rpc of type response_assoc_mgr_info": UnknownUser,  # older releases answer with no content
    "configuration source": NoSlurmConf,
    "too wide of a date range": QueryTooWide,
}


def cause_of(slurm_said: str) -> type[SourceError]:
    return next((cause for words, cause in _CAUSES.items() if words in slurm_said.lower()), SourceError)
