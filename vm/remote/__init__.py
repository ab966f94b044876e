"""Buckets and databases. Each needs an extra, so import its module only when an address calls for it."""
