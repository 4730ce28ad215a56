"""Serves rig.py over Wi-Fi and MQTT, on an ESP32 with MicroPython.

Fill in the settings, and copy this file, rig.py and epochq_device.py to the board. The host's link is then
mqtt://BROKER:1883/NAME.
"""

import time

import network
from epochq_device import serve_mqtt
from rig import device

WIFI_NAME = "my-network"
WIFI_PASSWORD = ""
BROKER = "192.168.1.10"
PORT = 1883
NAME = "rig"
USER = None
PASSWORD = None
CA_FILE = None  # for mqtts: the authority's certificate in DER form, with PORT = 8883
CERT_FILE = None  # for a broker that wants a client certificate: that, in DER form,
KEY_FILE = None  # and its key

wifi = network.WLAN(network.STA_IF)


def join_wifi():
    if wifi.isconnected():
        return
    wifi.active(True)
    wifi.disconnect()
    wifi.connect(WIFI_NAME, WIFI_PASSWORD)
    for _ in range(1500):
        if wifi.isconnected():
            return
        device.update()  # the stop button is still watched
        time.sleep(0.01)
    raise OSError("cannot join the Wi-Fi network")


def get_online():
    join_wifi()
    if CA_FILE and time.gmtime()[0] < 2025:  # a certificate's dates are checked against the board's clock
        import ntptime

        ntptime.settime()


def verified_tls():
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cafile=CA_FILE)
    if CERT_FILE:
        context.load_cert_chain(CERT_FILE, KEY_FILE)
    return context


wifi.active(True)
wifi.config(pm=wifi.PM_NONE)  # power saving holds packets for hundreds of milliseconds
tls = verified_tls() if CA_FILE else None
serve_mqtt(device, BROKER, NAME, PORT, user=USER, password=PASSWORD, tls=tls, network=get_online)
