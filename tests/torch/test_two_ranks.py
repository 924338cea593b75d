"""One pair of processes serves both trainers, since importing them takes longer than all the training."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(
        not (find_spec("lightning") and find_spec("accelerate")),
        reason="needs Lightning and Accelerate, which .ci/run installs",
    ),
]


def test_two_ranks_share_each_epoch_and_resume_under_lightning_and_accelerate(store, epoch_of, tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.torch.two_ranks", store, tmp_path],
                env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
                cwd=Path(__file__).parents[2],
                stdout=subprocess.PIPE,
                text=True,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        reports = [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in ranks]

    assert len({row for report in reports for rows in report["accelerate"][:3] for row in rows}) == 100
    for rank, report in enumerate(reports):
        wanted = [rows for epoch in range(3) for rows in epoch_of(epoch, rank=rank, world_size=2)]
        assert report["lightning"] == wanted[:6]
        assert report["lightning resumed"] == wanted[4:]
        assert report["accelerate"] == wanted
        assert report["learning rates"] == pytest.approx([1 - step / 10 for step in range(10)])
        assert "Give accelerator.prepare batchloom.torch.dataloader" in report["batch dataset"]
