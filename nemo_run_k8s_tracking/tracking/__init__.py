"""Asking one job's sources, choosing among their answers, and merging what they have learned.

Nothing else does.
"""
