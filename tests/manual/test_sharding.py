"""Runs the code in the page on sharded, chunked and labelled arrays."""

import socket

import pytest
from support.building import run_python
from support.pages import code

ONE_RANK = """
import os, torch.distributed
os.environ.update(WORLD_SIZE="1", GLOO_SOCKET_IFNAME={loopback!r})
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
import manual
"""


@pytest.mark.slow
@pytest.mark.posix
def test_the_page(tmp_path):
    (tmp_path / "ops.cpp").write_text("\n".join(code("docs/sharding.md", "cpp")))
    (tmp_path / "manual.py").write_text("\n".join(code("docs/sharding.md", "python")))
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    run_python(ONE_RANK.format(loopback=loopback), cwd=tmp_path)
