"""The Prefect server that vm starts when it is given none."""

STANDING = "standing"  # with the UI and the scheduler
TEMPORARY = "temporary"  # it records runs and fires automations
PRIVATE = "private"  # a temporary one for vm's flows alone, so no automation is added while it runs
