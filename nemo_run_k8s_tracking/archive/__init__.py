"""Stored jobs.

It knows no source, and `tracking/keeper.py` decides what goes in. docs/record.md has the format.
"""
