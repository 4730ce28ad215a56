"""A run, reported live.

    control process                            side process
    observer -> reports -> sidecar == pipe ==> relay -> publisher -> broker
                                                     -> the page of `--watch`

The side process imports this package too, and must start quickly: nothing heavy is imported here.
"""
