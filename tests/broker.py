"""A real mosquitto on loopback, which a test can kill, freeze and restart."""

import getpass
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.parts import require


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_certificate(folder, name):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name}"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([require("openssl"), *request.split(), *files], check=True, capture_output=True)
    return certificate, key


class Broker:
    """`with Broker() as broker`. `login` is (user, password). A client needs `environment` to get in.

    `access` holds the lines of an access list. With `certificates`, each client must show one.
    """

    def __init__(self, *, login=None, tls=False, nodelay=True, access=(), certificates=False):
        self._program = require("mosquitto")
        self._scratch = tempfile.TemporaryDirectory(prefix="broker-")
        folder = Path(self._scratch.name)
        self.port, self.tls, self.environment, self.process = free_port(), tls, {}, None
        lines = [
            f"user {getpass.getuser()}",
            f"set_tcp_nodelay {str(nodelay).lower()}",
            f"allow_anonymous {str(not login).lower()}",
            f"listener {self.port} 127.0.0.1",
        ]
        if login:
            passwords = folder / "passwords"
            subprocess.run([require("mosquitto_passwd"), "-c", "-b", passwords, *login], check=True)
            lines.append(f"password_file {passwords}")
            self.environment |= {"EPOCHQ_MQTT_USER": login[0], "EPOCHQ_MQTT_PASSWORD": login[1]}
        if access:
            (folder / "access").write_text("\n".join(access) + "\n")
            lines.append(f"acl_file {folder / 'access'}")
        if certificates:
            certificate, key = make_certificate(folder, "client")
            lines += ["require_certificate true", f"cafile {certificate}"]
            self.environment |= {"EPOCHQ_MQTT_CERT": str(certificate), "EPOCHQ_MQTT_KEY": str(key)}
        if tls:
            certificate, key = make_certificate(folder, "broker")
            lines += [f"certfile {certificate}", f"keyfile {key}"]
            self.environment["EPOCHQ_MQTT_CA"] = str(certificate)
        self._config = folder / "mosquitto.conf"
        self._config.write_text("\n".join(lines) + "\n")

    def url(self, name=None):
        return f"mqtt{'s' * self.tls}://127.0.0.1:{self.port}" + (f"/{name}" if name else "")

    def start(self):
        """Also restarts, on the same port."""
        self.kill()
        self.process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 20
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.005)
        self.kill()
        raise RuntimeError("mosquitto did not start")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._scratch.cleanup()
