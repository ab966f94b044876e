"""What was known at a cut-off."""
