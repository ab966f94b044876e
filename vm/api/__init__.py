"""The HTTP service: an estimate as soon as a run is finished, by the jobs' own code."""
