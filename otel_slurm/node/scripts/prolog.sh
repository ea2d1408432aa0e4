#!/bin/sh
# A Prolog for otel-slurm: notes whose job this is, from the facts that slurmctld signed.
# A Prolog that fails drains the node, so this one always succeeds. Slurm gives it no argument.
notes=${1:-@NOTES_DIR@}
(
    PATH=/usr/bin:/bin:/run/current-system/sw/bin
    note=$notes/$SLURM_JOB_ID.$SLURMD_NODENAME
    umask @UMASK@
    [ -d "$notes" ] || mkdir -p "$notes"
    # Root must not write in a folder that a user has prepared.
    [ -O "$notes" ] && [ ! -L "$notes" ] || exit
    rm -f "$note"
    printf '%s\000' \
        "SLURM_JOB_ID=$SLURM_JOB_ID" \
        "SLURM_JOB_SLUID=$SLURM_JOB_SLUID" \
        "SLURM_JOB_UID=$SLURM_JOB_UID" \
        "SLURM_JOB_USER=$SLURM_JOB_USER" \
        "SLURM_JOB_ACCOUNT=$SLURM_JOB_ACCOUNT" \
        "SLURM_JOB_PARTITION=$SLURM_JOB_PARTITION" \
        "SLURM_JOB_QOS=$SLURM_JOB_QOS" \
        "SLURM_JOB_CPUS_PER_NODE=$SLURM_JOB_CPUS_PER_NODE" \
        "SLURM_JOB_NUM_NODES=$SLURM_JOB_NUM_NODES" \
        "SLURM_JOB_NODELIST=$SLURM_NODELIST" \
        "SLURMD_NODENAME=$SLURMD_NODENAME" \
        "SLURM_JOB_GPUS=$SLURM_JOB_GPUS" \
        "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES" \
        END >"$note"
) >/dev/null 2>&1
exit 0
