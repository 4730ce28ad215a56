"""Learners that keep one row of the table per state, and count what they see."""
