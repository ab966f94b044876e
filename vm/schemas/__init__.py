"""pandera contracts for every table that crosses a boundary."""
