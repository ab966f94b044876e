"""Gaussian processes: kernels, the marginal likelihood, and a posterior that can be extended."""
