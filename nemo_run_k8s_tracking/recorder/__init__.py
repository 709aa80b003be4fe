"""The recorder: one process that keeps every job's state and log as they happen.

`service.py` puts it together. `hosts.py` learns of jobs, `recording.py` keeps one, and `catalog.py`
knows them all. It only reads the cluster.
"""
