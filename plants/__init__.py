"""Adapters to the plant contract: simulations, Gymnasium, and a robot behind a link."""
