"""Chunks, lines, threads and their cancellation, retries, and our own words on stderr."""
