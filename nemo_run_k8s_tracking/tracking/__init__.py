"""Asking one job's sources in order, and keeping its record."""
