"""A run in other tools' formats. A writer takes the run, a file and its stem, and says what it wrote."""
