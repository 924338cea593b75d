from batchloom.flows.privacy import public


def test_storage_options_are_hidden_in_tables_and_in_dotted_settings():
    tables = {"source": {"path": "s3://bucket/a.csv", "storage_options": {"secret": "hunter2"}}}
    assert public(tables) == {"source": {"path": "s3://bucket/a.csv", "storage_options": "…"}}
    assert "hunter2" not in str(public({"output.storage_options.secret": "hunter2"}))
