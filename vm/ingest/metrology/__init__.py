"""Gauge readings into measurements, each joined to its run."""
