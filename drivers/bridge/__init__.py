"""Reaches a rig that has no epochq firmware, and so no watchdog.

    controller --wire protocol--> bridge process: Device --> lines, JSON topics or a Python driver --> rig

The bridge is the same `Device` that a board runs, so the controller's side is the same for every rig. It is
a process of its own so that it can stop the rig when the controller is killed or frozen.
"""
