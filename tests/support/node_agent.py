"""Runs the real `otel-slurm node`."""

from tests.support.agent import RunningAgent


class RunningNodeAgent(RunningAgent):
    def start(self):
        self.command = ["node" if word == "run" else word for word in self.command]
        super().start()
