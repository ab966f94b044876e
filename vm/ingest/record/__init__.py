"""Keeping the record while files and settings change: a fact is superseded or withdrawn, never dropped."""
