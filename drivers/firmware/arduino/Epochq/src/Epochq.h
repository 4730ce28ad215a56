// An epochq device on an Arduino's serial port. See examples/CartPole.
#pragma once

#include <Arduino.h>

#include "EpochqRules.h"

namespace epochq {

// In EpochqHangGuard.cpp. The board restarts unless it is fed within the limit. A limit of 0 turns that off.
void setHangLimit(uint16_t ms);
void feedHangGuard();

const uint32_t MIN_HANG_MS = 100, MAX_HANG_MS = 1600, STALLED_US = 5000;
const int CHUNK_BYTES = 32;

#ifdef ARDUINO_ARCH_AVR
// Opening its port restarts an Uno, which must not release an emergency stop. Start-up leaves this word alone.
static uint32_t keptLatch __attribute__((section(".noinit")));
const uint32_t LATCH_MARK = 0xE5709ED1;
#endif

class Device final : public Rules {
 public:
  // A watchdog that has fired may still be running, and setup() may be slow.
  Device(Stream &port, const Rig &rig) : Rules(rig), port_(port) { setHangLimit(0); }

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
    feedHangGuard();
#ifdef ARDUINO_ARCH_AVR
    keptLatch = state() == State::Latched ? LATCH_MARK : 0;
#endif
  }

 private:
  uint32_t now() override { return micros(); }
  void onArmed(uint32_t watchdogMs) override { setHangLimit(constrain(watchdogMs, MIN_HANG_MS, MAX_HANG_MS)); }
  void onDisarmed() override { setHangLimit(0); }

  // A write to a full port blocks, on native USB until the host reads again. So this writes only what fits, keeps
  // up the guard while it waits, and gives up on a port that has stalled. The host drops the torn frame.
  void send(const uint8_t *bytes, uint16_t count) override {
    for (uint32_t movedAt = now(); count; guard()) {
      feedHangGuard();
      uint16_t size = room();
      if (size > count) size = count;
      if (size) {
        if (port_.write(bytes, size) != size) return;
        bytes += size;
        count -= size;
        movedAt = now();
      } else if (now() - movedAt >= STALLED_US) {
        return;
      }
    }
  }

  // Some ports, such as the Uno R4's UART, always report no room. They get a few milliseconds' worth at a time.
  uint16_t room() {
    int reported = availableForWrite(port_, 0);
    if (reported > 0) reportsRoom_ = true;
    return reportsRoom_ ? constrain(reported, 0, 256) : CHUNK_BYTES;
  }

  // The second is for a core whose Stream lacks the method.
  template <typename Port>
  static auto availableForWrite(Port &port, int) -> decltype(port.availableForWrite()) {
    return port.availableForWrite();
  }
  static int availableForWrite(Stream &, long) { return 0; }

  Stream &port_;
  bool reportsRoom_ = false;
};

}  // namespace epochq
