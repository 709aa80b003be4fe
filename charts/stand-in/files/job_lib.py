"""The job table, and the one function of `sky.skylet.job_lib` that the tracker calls."""

import contextlib
import os
import signal
import sqlite3
import time

COLUMNS = (
    "job_id INTEGER PRIMARY KEY AUTOINCREMENT, job_name TEXT, username TEXT, submitted_at FLOAT, "
    "status TEXT, run_timestamp TEXT, start_at FLOAT DEFAULT -1, end_at FLOAT, resources TEXT, "
    "pid INTEGER DEFAULT -1, log_dir TEXT, metadata TEXT DEFAULT '{}', exit_codes TEXT"
)


def query(statement: str, *values: object) -> list[tuple]:
    path = os.path.expanduser("~/.sky/jobs.db")
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def update(job_id: int, **columns: object) -> None:
    """Change the row of a job that has not ended."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    query(
        f"UPDATE jobs SET {assignments} WHERE job_id = ? AND end_at IS NULL",
        *columns.values(),
        job_id,
    )


def cancel_jobs_encoded_results(job_ids: list[int]) -> None:
    live_driver = "SELECT pid FROM jobs WHERE job_id = ? AND end_at IS NULL AND pid > 0"
    for job_id in job_ids:
        for (pid,) in query(live_driver, job_id):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)
        update(job_id, status="CANCELLED", end_at=time.time())
