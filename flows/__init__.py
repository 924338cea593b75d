"""All of Prefect."""
