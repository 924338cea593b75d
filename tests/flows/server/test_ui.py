"""The Prefect UI in a real browser."""

import datetime
import re

import batchloom
from tests.support.services import eventually, with_prefect_server

pytestmark = with_prefect_server

moment = datetime.datetime.fromisoformat

MARKUP = (
    "<img src=x onerror=alert(1)> **a** | b",
    "[red](/x) `c` &amp; www.example.com http://example.com a@example.com",
)


def test_the_ui_shows_the_run_its_graph_and_its_artifacts(page, prefect_server, project):
    project.add_file(1, kinds=MARKUP)
    batchloom.run(project.path, tracked=False)
    result = batchloom.run(project.path, settings={"balance.batch_size": 20})
    (run,) = prefect_server.runs(project.name)
    prefect_server.tasks(run, 8)

    page.goto(prefect_server.ui)
    page.get_by_role("link", name="Runs", exact=True).first.click()
    assert page.url.startswith(f"{prefect_server.ui}/v2/runs")
    with page.expect_response(lambda response: f"{run['id']}/graph" in response.url) as drawn:
        page.get_by_role("link", name=project.name).click()
    page.locator("canvas").wait_for()
    nodes = [node for _, node in drawn.value.json()["nodes"]]
    assert sorted(node["label"] for node in nodes) == sorted(stage.name for stage in result.stages)
    assert [node["label"] for node in nodes if not node["parents"]] == ["ingest"]
    bars = {node["label"]: moment(node["end_time"]) - moment(node["start_time"]) for node in nodes}
    assert all(bars[stage.name].total_seconds() >= stage.seconds - 0.001 for stage in result.stages)

    page.get_by_role("tab", name="Task Runs").click()
    panel = page.get_by_role("tabpanel")
    panel.get_by_text("split_by_label").wait_for()
    assert eventually(lambda: panel.get_by_text("Cached", exact=True).count() == 6)

    page.get_by_role("tab", name="Artifacts").click()
    panel.get_by_text(f"Version {result.version}").wait_for()
    panel.get_by_text(f"{project.name}-classes").click()
    table = page.get_by_role("table")
    # The UI draws the page more than once, so a table that was there may be gone for a moment.
    cells = [cell.replace("\N{WORD JOINER}", "") for cell in eventually(table.get_by_role("cell").all_inner_texts)]
    assert cells == [MARKUP[0], "45", "60", "15", MARKUP[1], "15", "60", "5"]
    assert set(re.findall(r"<(\w+)", table.inner_html())) == {"thead", "tbody", "tr", "th", "td"}


def test_the_link_that_a_run_logs_opens_it_in_the_v2_ui(page, prefect_server, project, caplog):
    project.write("")
    batchloom.run(project.path)
    page.goto(re.search(r"View at (\S+)", caplog.text)[1])
    page.get_by_role("tab", name="Task Runs").wait_for()
    assert page.url.startswith(f"{prefect_server.ui}/v2/runs/flow-run/{prefect_server.runs(project.name)[0]['id']}")
    assert "will be removed" not in page.inner_text("body")
