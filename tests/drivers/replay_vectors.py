"""Checks the device module against the vectors. Run as a script, so that MicroPython can do it too."""

import json
import sys

sys.path.insert(0, sys.argv[1] + "/drivers")
import device

with open(sys.argv[1] + "/drivers/vectors.json") as file:  # noqa: PTH123
    vectors = json.load(file)

for example in vectors["frames"]:
    message, wire = bytes.fromhex(example["message"]), bytes.fromhex(example["wire"])
    assert device.frame(message) == wire
    assert device.Decoder().feed(wire) == [message]

given, rig = vectors["device"], {"now": 0, "drive": None}
subject = device.Device(
    given["sensors"],
    given["actuators"],
    read=lambda: given["readings"],
    drive=lambda values: rig.update(drive=list(values)),
    safe=lambda: rig.update(drive=None),
    reset=lambda seconds: seconds >= given["reset_us"] / 1e6,
    clock=lambda: rig["now"],
    boot=given["boot"],
)
for row in vectors["conversation"]:
    rig["now"] = row["time_us"]
    subject.update()
    assert subject.receive(bytes.fromhex(row["send"])).hex() == row["reply"], row["what"]
    assert (subject.state, rig["drive"]) == (getattr(device, row["state"]), row["drive"]), row["what"]
print(len(vectors["conversation"]))
