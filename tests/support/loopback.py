"""Real servers on loopback, for the tests and the fault campaign: S3, and a Dask cluster."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"
BUCKET = "data"
SECRET_KEY = "dummy-secret-key"
USERS = ("driver", "victim", "worker", "observer")
"""The access keys, by which the proxy tells who asks."""

_PATIENCE_SECONDS = 180
_REPOSITORY = Path(__file__).resolve().parents[2]
# Dask watches itself a hundred times a second, which adds up where five of its processes share two cores with the work.
_QUIET_DASK = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
}
# `python -m moto.server` spends most of a small request on finding out which of its services is meant.
_MOTO = """
import logging, sys
from moto.server import create_backend_app
from werkzeug.serving import run_simple

logging.getLogger("werkzeug").setLevel(logging.WARNING)
run_simple(sys.argv[1], int(sys.argv[2]), create_backend_app("s3"), threaded=True)
"""


def s3_environment(port: int, user: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",  # so that a failed request reaches batchloom's own retries
        "no_proxy": HOST,
    }


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited in vain for {what}.")
        time.sleep(0.02)


@contextmanager
def running(command: Sequence[object], log: Path, environment: Mapping[str, str] = {}) -> Iterator[psutil.Popen]:
    """A process that is killed afterwards, with all that it has started."""
    with log.open("ab") as output:
        process = psutil.Popen(
            list(map(str, command)),
            env={**os.environ, **environment},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # or a nanny would replace its worker
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


@contextmanager
def s3_server(folder: Path, weed: str | None = None) -> Iterator[int]:
    """The port of moto's server, or of SeaweedFS if the path of its program is given. `BUCKET` exists."""
    import botocore.config
    import botocore.exceptions
    import botocore.session

    port, *others = free_ports(8)
    command = _seaweedfs(weed, folder, port, others) if weed else [sys.executable, "-c", _MOTO, HOST, port]
    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://{HOST}:{port}",
        aws_access_key_id="observer",
        aws_secret_access_key=SECRET_KEY,
        config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
    )

    def has_bucket() -> bool:
        with suppress(botocore.exceptions.ConnectionError, botocore.exceptions.ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            return bool(client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes"))
        return False

    with running(command, folder / "s3.log", {"MOTO_S3_DEFAULT_MAX_KEYS": "100"}):
        wait_until(has_bucket, "the S3 server")
        yield port


def _seaweedfs(weed: str, folder: Path, port: int, others: list[int]) -> list[str]:
    identities = [
        {"name": user, "credentials": [{"accessKey": user, "secretKey": SECRET_KEY}], "actions": ["Admin"]}
        for user in USERS
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        "s3.port.grpc",
        *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
    ]
    options = {"dir": folder, "ip": HOST, "ip.bind": HOST, "s3.port": port, **dict(zip(names, others, strict=True))}
    options |= {"s3.port.iceberg": 0, "s3.config": folder / "s3.json", "master.telemetry": "false"}
    options |= {"master.volumeSizeLimitMB": 64, "volume.max": 32}
    return [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


class DaskCluster(ExitStack):
    """A `dask scheduler` and `dask worker` processes, whose nannies replace a worker that is killed."""

    def __init__(self, folder: Path, environment: Mapping[str, str] = {}, workers: int = 2) -> None:
        from distributed import Client

        super().__init__()
        self.folder, self._environment, self._port = folder, environment, free_ports(1)[0]
        self.address = f"tcp://{HOST}:{self._port}"
        with ExitStack() as unless_started:
            unless_started.callback(self.close)
            self.scheduler = self._start("scheduler", "--port", self._port)
            self.nannies = [self.add_worker() for _ in range(workers)]
            self.client = Client(self.address, set_as_default=False, timeout=_PATIENCE_SECONDS)
            self.callback(self.client.close, timeout=5)
            self.wait_for_workers(workers)
            unless_started.pop_all()

    def add_worker(self, *options: str, **environment: str) -> psutil.Popen:
        sizes = ("--nthreads", 1, "--memory-limit", "2GB", "--local-directory", self.folder)
        return self._start("worker", self.address, *sizes, *options, **environment)

    def wait_for_workers(self, count: int) -> None:
        wait_until(lambda: len(self.process_ids()) == count, f"{count} Dask workers")

    def process_ids(self) -> dict[str, int]:
        """Of the workers, by address."""
        return self.client.run(os.getpid, on_error="ignore")

    def kill_a_busy_worker(self, process_ids: Mapping[str, int]) -> bool:
        for address, tasks in self.client.processing().items():
            if tasks and address in process_ids:
                psutil.Process(process_ids[address]).kill()
                wait_until(lambda gone=address: gone not in self.client.nthreads(), "the scheduler to notice")
                return True
        return False

    def logs(self) -> str:
        return "".join(log.read_text() for log in self.folder.glob("dask-*.log"))

    def _start(self, role: str, *options: object, **environment: str) -> psutil.Popen:
        local = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
        command = [sys.executable, "-m", "dask", role, *options, *local]
        environment = {"PYTHONPATH": str(_REPOSITORY), **_QUIET_DASK, **self._environment, **environment}
        return self.enter_context(running(command, self.folder / f"dask-{role}.log", environment))
