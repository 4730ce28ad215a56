"""The default learner for continuous plants. docs/continuous.md explains it; learner.py ties it together."""

from epochq.controller.fitted.learner import FittedLearner

__all__ = ["FittedLearner"]
