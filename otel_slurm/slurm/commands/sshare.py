"""Reads the fair-share tree from sshare."""

from otel_slurm.model.accounts import Share
from otel_slurm.model.names import NONE
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.tables import parse_table
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.transport import Reply


def shares_command(users: bool) -> tuple[str, ...]:
    columns = "Account,User,Partition,NormShares,EffectvUsage,FairShare,LevelFS"
    return ("sshare", *(["--all"] if users else []), "--parsable2", f"--format={columns}")


def parse_shares(reply: Reply) -> Parsed[list[Share]]:
    path: list[str] = []  # the accounts above the current row; a row's indent is its depth

    def parse(row: dict[str, str]) -> Share:
        account = row["Account"].lstrip(" ")
        if not row["User"]:
            path[len(row["Account"]) - len(account) :] = [account]
        return Share(
            account=account,
            parent=account if row["User"] else path[-2] if len(path) > 1 else NONE,
            user=row["User"] or None,
            partition=row["Partition"] or None,
            share=values.ratio(row["NormShares"]),
            usage=values.ratio(row["EffectvUsage"]),
            level=values.ratio(row["LevelFS"]),
            factor=values.ratio(row["FairShare"]),
        )

    return parse_table(reply, "Account", parse)
