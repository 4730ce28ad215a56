"""python -m benchmarks.rigs [NAME...] [--seeds N] [--first-seed N] [--workers N] [--verbose]"""

from benchmarks.rigs.table import RIGS
from benchmarks.rigs.trials import main

if __name__ == "__main__":
    main(RIGS)
