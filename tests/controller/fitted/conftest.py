"""Runs that several files start from."""

import pytest

import epochq
from tests.controller.fitted.bench import ANGLE, POSITION, SMOOTH, Pole


@pytest.fixture(scope="session")
def balanced(tmp_path_factory):
    """A run that has learned `Pole()`."""
    return epochq.train(Pole(), 6, out=tmp_path_factory.mktemp("balanced"))


@pytest.fixture(scope="session")
def encoders():
    """Makes a pole that cannot be balanced without memory: it has no speeds, and commands are late."""
    return lambda: Pole((POSITION, ANGLE), SMOOTH, delay=2)


@pytest.fixture(scope="session")
def balanced_on_encoders(encoders, tmp_path_factory):
    return epochq.train(encoders(), 7, out=tmp_path_factory.mktemp("encoders"))
