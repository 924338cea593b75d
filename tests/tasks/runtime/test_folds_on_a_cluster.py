from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.support import run
from tests.support.servers import with_servers

pytestmark = with_servers


def test_folds_are_the_same_on_threads_and_on_a_cluster_that_writes_to_s3(cluster, prefix, tmp_path, labelled):
    tables = {"source": labelled(30, 20), "holdout": {"folds": 2}, "normalize": {}}
    tables["partition"] = {"workers": 2, "scheme": "dirichlet"}
    remote = {"output": {"path": f"{prefix}/out.zarr"}, "run": {"scheduler": cluster.address}}
    on_s3 = run(tmp_path, **tables, **remote)
    assert on_s3.arrays() == run(tmp_path / "threads", **tables).arrays()
    assert verify(Version.open(on_s3.result.store)).faults == []
    assert run(tmp_path, **tables, **remote).computed == []
