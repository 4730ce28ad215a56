"""Simulated bench rigs with the flaws of real ones, each written as a user would write it."""
