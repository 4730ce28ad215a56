// A stand-in for the Arduino cores that no simulator runs, on a virtual clock. The macro that names a core
// brings in that core's own calls and no other's. board.cpp runs a sketch on it.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

namespace chip {
struct Alarm {
  uint64_t due, periodUs;  // stopped while `due` is 0
  void (*ring)();
  void start(uint64_t us, void (*callback)());
  void feed();
};
extern Alarm watchdog, timer;
extern int duties[32];
void restart();      // of the processor alone
void systemReset();  // of the pins too
}  // namespace chip

enum { LOW, HIGH, OUTPUT, INPUT_PULLUP, A0 = 14, A1 };
#define F(text) text
#define constrain(value, low, high) ((value) < (low) ? (low) : (value) > (high) ? (high) : (value))

unsigned long micros();
unsigned long millis();
inline void pinMode(int, int) {}
inline int digitalRead(int) { return HIGH; }
inline int analogRead(int) { return 512; }
inline void digitalWrite(int, int) {}  // as on an ESP32, a Teensy or a SAMD, it leaves PWM running
inline void analogWrite(int pin, int duty) { chip::duties[pin] = duty; }

struct Stream {
  void begin(long) {}
  void println(const char *) {}
  int available();
  int read();
  size_t write(const uint8_t *bytes, size_t count);
#ifndef ARDUINO_ARCH_SAM
  int availableForWrite();
#endif
};
extern Stream Serial;

#if defined(ARDUINO_ARCH_SAMD) || defined(ARDUINO_ARCH_SAM) || defined(ARDUINO_ARCH_STM32) || \
    defined(ARDUINO_ARCH_RENESAS) || defined(ARDUINO_ARCH_MBED) || defined(ARDUINO_NRF52_ADAFRUIT)
inline void NVIC_SystemReset() { chip::systemReset(); }
#endif

#if defined(ARDUINO_ARCH_MEGAAVR)
enum { WDT_PERIOD_OFF_gc = 0, WDT_PERIOD_128CLK_gc = 5, WDT_SYNCBUSY_bm = 1 };
const struct {
  uint8_t STATUS = 0;
  void CTRLA(uint8_t period) const { chip::watchdog.start(period ? (4 << period) * 1000000LL / 1024 : 0, chip::systemReset); }
} WDT{};
#define _PROTECTED_WRITE(target, value) target(value)
inline void wdt_reset() { chip::watchdog.feed(); }

#elif defined(ARDUINO_ARCH_ESP32)
enum wdt_inst_t { WDT_RWDT };
enum wdt_stage_t { WDT_STAGE0 };
enum wdt_stage_action_t { WDT_STAGE_ACTION_RESET_CPU = 2, WDT_STAGE_ACTION_RESET_SYSTEM };
struct wdt_hal_context_t {
  bool ready, unlocked;
  chip::Alarm stage;
};
inline uint32_t rtc_clk_slow_freq_get_hz() { return 150000; }
inline void wdt_hal_init(wdt_hal_context_t *hal, wdt_inst_t, uint32_t, bool) { *hal = {true, false, chip::watchdog = {}}; }
inline void wdt_hal_write_protect_disable(wdt_hal_context_t *hal) { hal->unlocked = hal->ready; }
inline void wdt_hal_write_protect_enable(wdt_hal_context_t *hal) { hal->unlocked = false; }
inline void wdt_hal_config_stage(wdt_hal_context_t *hal, wdt_stage_t, uint32_t ticks, wdt_stage_action_t action) {
  auto ring = action == WDT_STAGE_ACTION_RESET_SYSTEM ? chip::systemReset : chip::restart;
  if (hal->unlocked) hal->stage = {0, ticks * 1000000ULL / rtc_clk_slow_freq_get_hz(), ring};
}
inline void wdt_hal_enable(wdt_hal_context_t *hal) {
  if (hal->unlocked) chip::watchdog.start(hal->stage.periodUs, hal->stage.ring);
}
inline void wdt_hal_feed(wdt_hal_context_t *hal) {
  if (hal->unlocked) chip::watchdog.feed();
}

#elif defined(ARDUINO_ARCH_MBED)
#include <chrono>
namespace mbed {
struct Ticker {
  void attach(void (*callback)(), std::chrono::microseconds period) { chip::timer.start(period.count(), callback); }
};
}  // namespace mbed

#elif defined(ARDUINO_ARCH_RP2040)
const uint32_t WATCHDOG_CTRL_ENABLE_BITS = 1 << 30;
const struct { uint32_t ctrl = 0; } watchdog_hw[1] = {};
inline void hw_clear_bits(const uint32_t *, uint32_t bits) {
  if (bits & WATCHDOG_CTRL_ENABLE_BITS) chip::watchdog = {};
}
inline void watchdog_enable(uint32_t ms, bool) { chip::watchdog.start(ms ? ms * 1000 : 1, chip::systemReset); }
inline void watchdog_update() { chip::watchdog.feed(); }

#elif defined(TEENSYDUINO)
struct IntervalTimer {
  bool begin(void (*callback)(), unsigned us) { return chip::timer.start(us, callback), true; }
};
const struct {
  void operator=(uint32_t value) const {
    if (value >> 16 == 0x05FA && value & 4) chip::systemReset();
  }
} SCB_AIRCR{};

#elif defined(ARDUINO_ARCH_RENESAS)
enum timer_mode_t { TIMER_MODE_PERIODIC };
#define GPT_TIMER 0
struct timer_callback_args_t;
struct FspTimer {
  static int8_t get_available_timer(uint8_t &type) { return type = GPT_TIMER, 4; }
  bool begin(timer_mode_t, uint8_t, uint8_t channel, float hz, float, void (*callback)(timer_callback_args_t *)) {
    return periodUs = 1e6 / hz, handler() = callback, channel == 4;
  }
  bool setup_overflow_irq() { return interrupts = true; }
  bool open() { return opened = interrupts; }
  bool start() { return chip::timer.start(opened ? periodUs : 0, [] { handler()(nullptr); }), opened; }

  using Callback = void (*)(timer_callback_args_t *);
  static Callback &handler() { static Callback callback; return callback; }
  uint32_t periodUs;
  bool interrupts, opened;
};

#elif defined(ARDUINO_NRF52_ADAFRUIT)
using TimerHandle_t = void *;
struct SoftwareTimer {
  using Callback = void (*)(TimerHandle_t);
  void begin(uint32_t ms, Callback callback) { periodUs = ms * 1000, handler() = callback; }
  void start() { chip::timer.start(periodUs, [] { handler()(nullptr); }); }

  static Callback &handler() { static Callback callback; return callback; }
  uint32_t periodUs;
};

#elif defined(ARDUINO_ARCH_ESP8266)
#define IRAM_ATTR
#define F_CPU 80000000L
const struct {
  uint32_t getCycleCount() const { return micros() * 80; }
  void reset() const { chip::restart(); }
} ESP{};
const struct {
  void operator=(uint32_t pins) const {
    for (int pin = 0; pin < 16; pin++) chip::duties[pin] *= !(pins >> pin & 1);
  }
} GPEC{};
#define GP16E chip::duties[16]
inline void timer0_isr_init() {}
inline void timer0_attachInterrupt(void (*callback)()) { chip::timer.ring = callback; }
inline void timer0_write(uint32_t cycle) {  // it rings once
  chip::timer.start((cycle - ESP.getCycleCount()) / 80, chip::timer.ring);
  chip::timer.periodUs = 0;
}
#endif
