"""What is learned from sensors alone: scaling, the graph, lags and wear counters."""
