"""The textbook learners, which do all their work in the tick."""
