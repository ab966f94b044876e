"""One cut-off's work as plain functions, and what is read back from it.

Nothing is imported here, so that reading the store does not load the learning libraries.
"""
