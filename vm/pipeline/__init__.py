"""The jobs: what is due at a cut-off, its commit, and the export.

Nothing is imported here, so that reading the store does not load the learning libraries.
"""
