"""One pass over the tick log, in bounded memory, for all that the pictures need from it."""

import numpy as np

from epochq.store.folder import SavedRun

ERROR_EDGES_US = np.geomspace(1, 1e8, 1001)
_SAMPLES = 20_000


class TickStatistics:
    def __init__(self, run: SavedRun) -> None:
        self.errors = np.zeros(len(ERROR_EDGES_US) + 1, np.int64)
        """Real-time ticks, by how many of the edges their period's error reached."""
        self.worst_us = 0.0
        self.untrusted = 0
        samples = [np.empty((0, len(run.manifest.readings)))]
        with run.tick_log.snapshot() as ticks:
            stride, before = 1 + len(ticks) // _SAMPLES, np.nan
            for rows in ticks.chunks():
                samples.append(rows["readings"][::stride].copy())
                intervals, before = np.diff(rows["time"], prepend=before), rows["time"][-1]
                # Neither a virtual tick nor an episode's first row is ever late.
                intervals = intervals[(rows["lateness"] > 0) & np.isfinite(intervals)]
                errors_us = abs(intervals - 1 / run.manifest.rate_hz) * 1e6
                bins = np.searchsorted(ERROR_EDGES_US, errors_us, "right")
                self.errors += np.bincount(bins, minlength=len(self.errors))
                self.worst_us = max(self.worst_us, errors_us.max(initial=0))
                self.untrusted += int(np.count_nonzero(~rows["trusted"]))
        self.readings = np.concatenate(samples)
        """An even sample of them."""
