#!/bin/sh
# An Epilog for otel-slurm: removes the note that its Prolog made of this job.
# An Epilog that fails drains the node, so this one always succeeds. Slurm gives it no argument.
notes=${1:-@NOTES_DIR@}
(
    PATH=/usr/bin:/bin:/run/current-system/sw/bin
    [ ! -L "$notes" ] && rm -f "$notes/$SLURM_JOB_ID.$SLURMD_NODENAME"
) >/dev/null 2>&1
exit 0
