"""Turns logs of a plant, as people have them, into ticks that a learner can study."""
