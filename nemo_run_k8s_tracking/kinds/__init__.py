"""One package for each kind of job.

`protocols.py` says what a kind provides, and `registry.py` lists them.
"""
