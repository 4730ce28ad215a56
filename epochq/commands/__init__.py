"""One module per command. Each imports its heavy parts when called, to keep `--help` quick."""
