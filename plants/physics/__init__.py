"""The built-in continuous plants: for each, its equations, its options and its task."""
