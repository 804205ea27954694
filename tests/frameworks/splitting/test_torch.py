"""Runs on_torch_ranks.py in real processes, which talk through Gloo on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch.distributed.tensor")
pytestmark = pytest.mark.posix


def run_ranks(ranks, folder, selection):
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    shared = {"WORLD_SIZE": str(ranks), "STORE": str(folder / "store")}
    tests = Path(__file__).with_name("on_torch_ranks.py")
    logs, processes = [folder / f"{rank}.log" for rank in range(ranks)], []
    try:
        for rank, log in enumerate(logs):
            command = [sys.executable, "-m", "pytest", "-qx", "-pno:cacheprovider", "--tb=short"]
            command += [f"--basetemp={folder / str(rank)}", tests, "-k", selection]
            environment = os.environ | shared | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": loopback}
            with log.open("w") as output:
                options = {"env": environment, "stdout": output, "stderr": subprocess.STDOUT}
                processes.append(subprocess.Popen(command, **options))
        statuses = [process.wait() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(statuses), "\n".join(log.read_text() for log in logs)


def test_two_ranks_train_a_model(ops, tmp_path):
    run_ranks(2, tmp_path, "training")


@pytest.mark.slow
def test_two_ranks(ops, tmp_path):
    run_ranks(2, tmp_path, "not training")


@pytest.mark.slow
def test_a_mesh_of_two_by_two(ops, tmp_path):
    run_ranks(4, tmp_path, "not compiled")
