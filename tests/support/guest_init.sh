#!/bin/bash
# Process 1 of the guest kernel that guest.py starts. It mounts the cgroups, then runs the host's commands.
# SHARED and CGROUPS come from the kernel's command line.
set -eu
export PATH=/usr/sbin:/usr/bin

# These mounts must never happen on a real machine.
[ $$ = 1 ]
mount -t proc proc /proc
grep -q 'User Mode Linux' /proc/cpuinfo

mount -t sysfs sysfs /sys
mountpoint -q /dev || mount -t devtmpfs dev /dev
ln -sfn /proc/self/fd /dev/fd
mount -t tmpfs tmpfs /run
# The only place that the guest can write to. It has the same path as on the host.
# Newer kernels take this option only through the old system call.
LIBMOUNT_FORCE_MOUNT2=always mount -t hostfs -o "$SHARED" hostfs "$SHARED"
for file in hosts nsswitch.conf; do
    mount --bind "$SHARED/$file" "/etc/$file"
done
echo n1 >/proc/sys/kernel/hostname
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, getaddrinfo finds no address for Slurm

cgroups=/sys/fs/cgroup
if [ "$CGROUPS" = v2 ]; then
    mount -t cgroup2 cgroup2 $cgroups
    mkdir -p $cgroups/system.slice/slurmd.service
    echo +cpu +memory +pids | tee $cgroups/{.,system.slice}/cgroup.subtree_control
else
    mount -t tmpfs tmpfs $cgroups
    for controllers in cpu,cpuacct devices freezer memory; do
        mkdir $cgroups/$controllers
        mount -t cgroup -o $controllers cgroup $cgroups/$controllers
    done
    ln -s cpu,cpuacct $cgroups/cpuacct
fi

cd /run
mkfifo silent # to wait on, because starting a process is slow here
for ((number = 0; ; number++)); do
    command=$SHARED/commands/$number
    until [ -e "$command.sh" ]; do read -r -t 0.1 <>silent || true; done
    status=0
    bash -e "$command.sh" >"$command.output" 2>&1 </dev/null || status=$?
    echo $status >"$command.status"
done
