"""Setting up a process step: `vm init` drafts its config, and `vm validate` tries it."""
