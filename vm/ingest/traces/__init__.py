"""Sensor samples into runs."""
