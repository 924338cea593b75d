import pytest

from batchloom.core.urls import hide_secrets, with_options, without_secrets


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://ann:hunter2@host/a.csv", "https://host/a.csv"),
        ("https://ann@corp.org:hunter2@host:8080/a.csv", "https://host:8080/a.csv"),
        ("s3://AKIA:wJal/rXU+tn@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://host/a.csv?X-Amz-Credential=AKIA/2026/s3&X-Amz-Signature=ab", "https://host/a.csv"),
        ("abfss://ann:hunter2@account/a.csv", "abfss://account/a.csv"),
        ("abfss://raw@account/a.csv?sig=s3cret", "abfss://raw@account/a.csv"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("zip://a.csv::sftp://ann:hunter2@host/b.zip", "zip://a.csv::sftp://host/b.zip"),
    ],
)
def test_logins_and_signed_queries_are_dropped(location, shown):
    assert without_secrets(location) == shown


@pytest.mark.parametrize(
    "location", ["s3://bucket/part-?.csv", "https://host:8080/ann@2x/a.csv", "s3://bucket/a:b@c.csv", "/a:b@c?d=e"]
)
def test_other_locations_stay_as_they_are(location):
    assert without_secrets(location) == location


def test_a_message_loses_the_secrets_of_its_location_and_of_a_redirect():
    message = "403 for /a.csv?sig=s3cret, as ann with hunter2, from url='https://cdn/a.csv?token=other'"
    hidden = hide_secrets(message, "https://ann:hunter2@host/a.csv?sig=s3cret")
    assert hidden == "403 for /a.csv, as ann with , from url='https://cdn/a.csv'"


@pytest.mark.parametrize(
    "location",
    [
        *(f"{scheme}://raw@account.example/a.csv" for scheme in ("abfs", "abfss", "az", "wasbs", "oci", "hf")),
        "github://team:raw@main/a.csv",
        "zip://a.csv::abfss://raw@account.example/b.zip",
    ],
)
def test_a_container_before_an_at_sign_is_no_login(location):
    with_key = with_options(location, {"account_key": "s3cret-key"})
    assert without_secrets(with_key) == location
    assert hide_secrets(f"raw is not at {location}", with_key) == f"raw is not at {location}"
