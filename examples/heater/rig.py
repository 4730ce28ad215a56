"""The heater on a Raspberry Pi Pico, in MicroPython: a TMP36 probe, a MOSFET, a fan and a stop button."""

from time import ticks_diff, ticks_ms

from epochq_device import Device
from machine import ADC, PWM, Pin

probe, heater = ADC(26), PWM(Pin(15), freq=100, duty_u16=0)
fan, button = Pin(14, Pin.OUT), Pin(13, Pin.IN, Pin.PULL_UP)


def temperature():
    volts = sum(probe.read_u16() for _ in range(32)) / 32 * 3.3 / 65535
    return (volts - 0.5) * 100


then, earlier, rise = ticks_ms(), temperature(), 0.0


def read():
    global then, earlier, rise
    now, degrees = ticks_ms(), temperature()
    seconds = ticks_diff(now, then) / 1000
    if seconds >= 0.4:  # the host may ask far more often than it ticks, and a short difference is all noise
        then, earlier, rise = now, degrees, (degrees - earlier) / seconds
    return degrees, rise


def drive(values):
    heater.duty_u16(int(65535 * min(max(values[0], 0), 1)))


def safe():
    heater.duty_u16(0)
    fan.off()


def reset(seconds):
    fan.on()
    return temperature() < 30


def emergency():
    return not button.value()


device = Device(
    ["temperature", "rise"], ["heater"], read=read, drive=drive, safe=safe, reset=reset, emergency=emergency
)
