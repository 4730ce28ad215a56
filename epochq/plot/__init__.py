"""A run as one page of pictures."""
