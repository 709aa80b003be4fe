"""The page: the list over a large record, and the charts of a long job."""

import statistics
import time

from nemo_run_k8s_tracking.archive import steps
from nemo_run_k8s_tracking.model import Step
from tests.support import week
from tests.support.browser import chromium, new_page
from tests.support.recorder import RecorderProcess
from tests.support.stored_logs import store_job

from .bench_recorder import STORED_JOBS, await_listing, await_reports, store_jobs
from .bench_recorder import api as api
from .measuring import stopwatch

LISTS = (
    *("", "search=llama_7", "search=none", "user=user0", "user=none", "state=FAILED"),
    *("state=CANCELLED", "cause=gpu_hardware", "search=cluster&user=user1&state=FAILED"),
    "after=1798000500.000000/",
)


def test_the_list_over_many_stored_jobs(api, tmp_path, report, monkeypatch):
    """From asking to the browser's `load`. BENCH_STORED_JOBS sets their number."""
    monkeypatch.setenv("NEMO_K8S_HOME", str(tmp_path / "record"))
    store_jobs(STORED_JOBS)
    week.play(api)
    with RecorderProcess(tmp_path / "record") as recorder, chromium() as browser:
        await_reports(recorder)
        page = new_page(browser)

        def seconds(query):
            def load():
                assert page.goto(f"{recorder.url}/?{query}").ok

            return statistics.median(stopwatch(load) for _ in range(7))

        medians = {query: seconds(query) for query in LISTS}
        assert page.locator(".job").count() == 50
    slowest = max(medians, key=medians.get)
    report(
        f"The page's list over {STORED_JOBS:,} jobs, in Chromium",
        f"{medians['']:.2f} s; with the slowest filter {medians[slowest]:.2f} s (`{slowest}`)",
        "",
        "",
        "0.5 s",
    )


def test_the_charts_of_a_million_steps(api, tmp_path, report, monkeypatch):
    monkeypatch.setenv("NEMO_K8S_HOME", str(tmp_path / "record"))
    job = store_job([])
    now = time.time()
    # The recorder keeps every second step after its first 200,000 rows, and then every fourth.
    kept = [*range(200_000), *range(200_000, 600_000, 2), *range(600_000, 10**6, 4)]
    rows = (Step(step, now, 77.5 if step == 654_320 else 2.0, 1.0) for step in kept)
    steps.write(job, rows, 0)
    with RecorderProcess(tmp_path / "record") as recorder:
        await_listing(recorder)
        first, later = (stopwatch(lambda: recorder.read(f"/jobs/{job.id}")) for _ in range(2))
        assert b'654320, "77.5"' in recorder.read(f"/jobs/{job.id}")
    report("A job's page after a million steps", f"{first:.1f} s, then {later:.2f} s", *[""] * 3)
