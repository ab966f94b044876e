"""One target on one window: screening, fitting, intervals, trust and picks. No store is touched."""
