"""Many simulated runs at once: comparisons of learners, and the paper's experiments."""
