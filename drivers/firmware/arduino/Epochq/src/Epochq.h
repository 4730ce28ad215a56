// An epochq device on an Arduino's serial port. See examples/CartPole.
#pragma once

#include <Arduino.h>
#ifdef ARDUINO_ARCH_AVR
#include <avr/wdt.h>
#endif

#include "EpochqRules.h"

namespace epochq {

#ifdef ARDUINO_ARCH_AVR
// Opening its port restarts an Uno, which must not release an emergency stop. Start-up leaves this word alone.
static uint32_t keptLatch __attribute__((section(".noinit")));
const uint32_t LATCH_MARK = 0xE5709ED1;
#endif

class Device final : public Rules {
 public:
  Device(Stream &port, const Rig &rig) : Rules(rig), port_(port) { onDisarmed(); }

  // Call in setup(), once the output pins and the port are set up.
  void begin() {
    if (!Rules::begin()) port_.println(F("epochq: the names must be 1-16 sensors ; 1-8 actuators, in 229 bytes"));
#ifdef ARDUINO_ARCH_AVR
    if (keptLatch == LATCH_MARK) latch();
#endif
  }

  // Call in loop(), at least every few milliseconds.
  void poll() {
    tend();
    // Bounded, so that a flood cannot keep the guard from running.
    for (uint8_t count = 0; count < 64 && port_.available() > 0; count++) feed(port_.read());
#ifdef ARDUINO_ARCH_AVR
    if (armed()) wdt_reset();
    keptLatch = state() == State::Latched ? LATCH_MARK : 0;
#endif
  }

 private:
  uint32_t now() override { return micros(); }
  void send(const uint8_t *bytes, uint16_t count) override { port_.write(bytes, count); }

  // If the sketch itself hangs while armed, as on a stuck I2C bus, the chip's own watchdog restarts it.
  void onArmed(uint32_t watchdogMs) override {
#ifdef ARDUINO_ARCH_AVR
    uint8_t period = WDTO_120MS;
    while (period < WDTO_2S && (16UL << period) < watchdogMs) period++;
    wdt_enable(period);
#else
    (void)watchdogMs;
#endif
  }

  void onDisarmed() override {
#ifdef ARDUINO_ARCH_AVR
    MCUSR &= ~_BV(WDRF);  // after such a restart, this flag holds the chip's watchdog on
    wdt_disable();
#endif
  }

  Stream &port_;
};

}  // namespace epochq
