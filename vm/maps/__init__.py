"""Wafer maps as a few spatial components. Arrays in and out, without the learning libraries."""
