"""Says what the way in which a run ended usually means."""

import signal

from otel_slurm.explain.report import RunReport

_LAUNCH_FAILURE = 53  # no real signal: the low bits of slurmd's error for a file that it cannot open
_SIGNAL_OFFSET = 128  # a shell exits with this plus the signal that ended its command
_EXIT_CODES = {
    1: "The script or its last command reported an error. Its output should say which.",
    2: "Many programs, and the shell, give this code for wrong arguments or a syntax error.",
    126: "A command could not be run. Check that the file is executable.",
    127: "A command or a library was not found. Check its name, PATH and the modules that the script loads.",
}
_SIGNALS: dict[int, str] = {
    signal.SIGILL: "The program has instructions that this node's CPU lacks, or is damaged.",
    signal.SIGABRT: "The program stopped itself, as after a failed assertion or an uncaught exception.",
    signal.SIGBUS: "The program lost memory that it had mapped, as when a file changes or /dev/shm is full.",
    signal.SIGFPE: "The program made an arithmetic error, such as a division by zero.",
    signal.SIGKILL: "It was killed outright: by a user, or by the kernel when memory ran out.",
    signal.SIGSEGV: "The program touched memory that is not its own, or overflowed its stack.",
    signal.SIGPIPE: "It wrote to a pipe or a socket whose reader had gone.",
    signal.SIGTERM: "It was told to stop, by a user or another program.",
    signal.SIGXCPU: "It reached the limit on CPU time that `ulimit -t` sets.",
    signal.SIGXFSZ: "It reached the limit on a file's size that `ulimit -f` sets.",
}
_STATES = {
    "timeout": "Slurm ended it at its time limit.",
    "node_fail": "A node failed under it, which is not the job's fault.",
    "boot_fail": "A node failed to boot for it, which is not the job's fault.",
    "preempted": "Slurm ended it to make room for a job with a higher priority.",
    "deadline": "It could not end before its --deadline.",
    "out_of_memory": "The kernel killed one of its processes, because the job had used all its memory.",
}


def meaning_of(run: RunReport) -> str | None:
    if run.signal == _LAUNCH_FAILURE:
        return (
            "Slurm could not open the job's output or input file, so its script never ran. "
            "Check that the folder exists on the node, may be written to, and is within its quota."
        )
    if run.state != "failed":
        return _STATES.get(run.state)
    if run.signal:
        return _SIGNALS.get(run.signal)
    code = run.exit_code or 0
    if said := _SIGNALS.get(code - _SIGNAL_OFFSET):
        name = signal.Signals(code - _SIGNAL_OFFSET).name
        return f"A shell gives this code when {name} ends a command. {said}"
    return _EXIT_CODES.get(code)


def why_requeued(last: RunReport | None) -> str:
    """`last` is the run that the requeue ended."""
    if not last:
        return "It was requeued, and no record says why."
    if last.state in ("node_fail", "boot_fail"):
        is_one = not any(sign in last.nodes for sign in ",[")
        node = last.failed_node or (last.nodes if is_one else None)
        return (
            f"It was requeued because {f'node {node}' if node else f'one of the nodes {last.nodes}'} failed."
        )
    if last.state == "preempted":
        return "It was requeued to make room for a job with a higher priority."
    if last.state == "requeued":
        return "It was requeued: by `scontrol requeue`, for its exit code, or because it failed to launch."
    return f"It was requeued after a run that ended as {last.state.replace('_', ' ')}."
