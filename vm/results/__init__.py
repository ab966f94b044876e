"""What is read back from a store. It does not load the learning libraries."""
