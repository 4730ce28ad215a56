"""The plant contract, the loop and the learners. Knows nothing of links or terminals."""
