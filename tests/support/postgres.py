"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.loopback import HOST, free_ports

PASSWORD = "dummy-password"


@dataclass
class Database:
    port: int
    name: str = "postgres"

    @property
    def url(self):
        return f"postgresql://tester:{PASSWORD}@{HOST}:{self.port}/{self.name}"

    def execute(self, *statements):
        """Gives the rows of the last."""
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres_server():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("needs PostgreSQL's programs initdb and pg_ctl, as from apt-get install postgresql")
    programs, (port,) = Path(initdb).resolve().parent, free_ports(1)
    # The server refuses to run as root, whose folder of tests no other user may enter.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)
        call(
            "initdb",
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
        )
        call("pg_ctl", "start", "-l", "log", "-o", f"-h {HOST} -p {port} -k '' -F")
        try:
            yield Database(port)
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(postgres_server):
    """An empty database."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.execute(f"create database {name}")
    return Database(postgres_server.port, name)
