"""Getting a new rig going: what `epochq init`, `doctor` and `jog` do."""
