#!/bin/sh
# Installs the real parts that the tests run against. What cannot be had here, the tests skip (or fail, in CI).
cd "$(dirname "$0")/.." || exit 1

PACKAGES="mosquitto mosquitto-clients openssl gcc g++ libc6-dev gcc-avr avr-libc arduino-core-avr arduino-builder
    simavr libsimavr-dev libsimavrparts1 libelf-dev chromium"

if command -v apt-get >/dev/null; then
    missing=""
    for package in $PACKAGES; do
        dpkg-query -W -f='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    if [ -n "$missing" ]; then
        [ "$(id -u)" = 0 ] || sudo=sudo
        echo "installing:$missing"
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null ||
            echo "could not install:$missing"
    fi
fi

if ! command -v micropython >/dev/null && [ ! -x .tools/bin/micropython ] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.tools" --channel conda-forge micropython ||
        echo "could not install micropython"
fi
