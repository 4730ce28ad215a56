"""The wire protocol, the links and the device side. Knows nothing of learning."""
