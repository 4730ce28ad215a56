"""Rigs that hold setpoints, and a test of any controller on them beside the best PID."""
