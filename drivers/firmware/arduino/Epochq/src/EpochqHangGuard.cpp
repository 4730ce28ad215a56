// Restarts a sketch that hangs while armed. A restart lets go of every pin, and begin() then calls safe().
//
// The chip's watchdog does it where that can be stopped again, and a timer elsewhere, so that a sketch which is
// safe may take as long as it likes. Neither calls safe() itself: the sketch may have hung on the bus that safe() needs.
#include "Epochq.h"

// For the timers.
static volatile bool watching, fed;
static volatile uint16_t limitMs;

static inline void watchFor(uint16_t ms) {
  watching = false;
  limitMs = ms;
  fed = true;
  watching = ms > 0;
}

// Call every few milliseconds, from an interrupt. Inlined, because an ESP8266's interrupts must run from RAM.
__attribute__((always_inline)) static inline bool hung() {
  static uint32_t fedAt;
  if (fed) fedAt = millis();
  fed = false;
  return watching && millis() - fedAt >= limitMs;
}

#if defined(ARDUINO_ARCH_AVR)
#include <avr/wdt.h>

#if defined(__AVR_ATmega328P__) || defined(__AVR_ATmega168__)
#define EPOCHQ_SKIP_BOOTLOADER
// The old Nano and Pro Mini bootloader leaves the watchdog running after it has fired, and so resets for ever.
// This interrupt, on the timer behind millis(), gets in first and starts the sketch again with no reset.
ISR(TIMER0_COMPB_vect) {
  if (!hung()) return;
  DDRB = DDRC = DDRD = 0;
  PORTB = PORTC = PORTD = 0;
  TCCR0A = TCCR1A = TCCR2A = TCCR1B = TCCR2B = 0;
  TIMSK0 = TIMSK1 = TIMSK2 = EIMSK = PCICR = 0;
  UCSR0B = TWCR = SPCR = ADCSRA = 0;
  wdt_disable();
  asm volatile("jmp 0");
}
#endif

void epochq::setHangLimit(uint16_t ms) {
  MCUSR &= ~_BV(WDRF);  // after the watchdog has fired, this flag holds it on
  wdt_disable();
  watchFor(ms);
  if (!ms) return;
  uint8_t period = WDTO_120MS;
  while ((16U << period) < ms + ms / 4) period++;  // later than the timer, though its clock is rough
  wdt_enable(period);
#ifdef EPOCHQ_SKIP_BOOTLOADER
  TIMSK0 |= _BV(OCIE0B);
#endif
}

void epochq::feedHangGuard() {
  fed = true;
  wdt_reset();
}

#elif defined(ARDUINO_ARCH_MEGAAVR)
#include <avr/wdt.h>

void epochq::setHangLimit(uint16_t ms) {
  uint8_t period = ms ? WDT_PERIOD_128CLK_gc : WDT_PERIOD_OFF_gc;
  for (uint16_t lasts = 128; lasts < ms; lasts *= 2) period++;
  while (WDT.STATUS & WDT_SYNCBUSY_bm) continue;
  _PROTECTED_WRITE(WDT.CTRLA, period);
}

void epochq::feedHangGuard() { wdt_reset(); }

#elif defined(ARDUINO_ARCH_ESP32)
#include <hal/wdt_hal.h>
#include <soc/rtc.h>

// The RTC's watchdog resets the peripherals too. esp_restart() and the task watchdog would leave PWM running.
static wdt_hal_context_t watchdog;

void epochq::setHangLimit(uint16_t ms) {
  wdt_hal_init(&watchdog, WDT_RWDT, 0, false);  // which also stops it
  if (!ms) return;
  wdt_hal_write_protect_disable(&watchdog);
  wdt_hal_config_stage(&watchdog, WDT_STAGE0, ms * rtc_clk_slow_freq_get_hz() / 1000, WDT_STAGE_ACTION_RESET_SYSTEM);
  wdt_hal_enable(&watchdog);
  wdt_hal_write_protect_enable(&watchdog);
}

void epochq::feedHangGuard() {
  wdt_hal_write_protect_disable(&watchdog);
  wdt_hal_feed(&watchdog);
  wdt_hal_write_protect_enable(&watchdog);
}

#elif defined(ARDUINO_ARCH_RP2040) && !defined(ARDUINO_ARCH_MBED)
#include <hardware/watchdog.h>

void epochq::setHangLimit(uint16_t ms) {
  hw_clear_bits(&watchdog_hw->ctrl, WATCHDOG_CTRL_ENABLE_BITS);
  if (ms) watchdog_enable(ms, /* pause_on_debug */ true);
}

void epochq::feedHangGuard() { watchdog_update(); }

#else  // Each of the rest has a timer, which starts when the device is first armed.
const uint32_t TICK_MS = 5;

#if defined(ARDUINO_ARCH_SAMD) || defined(ARDUINO_ARCH_SAM) || defined(ARDUINO_ARCH_STM32)
static void startTimer() {}  // SysTick is running

#ifdef ARDUINO_ARCH_STM32
extern "C" void HAL_SYSTICK_Callback() {
  if (hung()) NVIC_SystemReset();
}
#else
extern "C" int sysTickHook() {
  if (hung()) NVIC_SystemReset();
  return 0;  // the core goes on to count the tick
}
#endif

// The core's own would spin for ever, above SysTick.
extern "C" void HardFault_Handler() {
  while (!watching) continue;
  NVIC_SystemReset();
}

#elif defined(TEENSYDUINO) && !defined(__AVR__)
static void tick() {
  if (hung()) SCB_AIRCR = 0x05FA0004;  // the key, and SYSRESETREQ
}

static void startTimer() {
  static IntervalTimer timer;
  timer.begin(tick, TICK_MS * 1000);
}

#elif defined(ARDUINO_ARCH_RENESAS)
#include <FspTimer.h>

static void tick(timer_callback_args_t *) {
  if (hung()) NVIC_SystemReset();
}

static void startTimer() {
  static FspTimer timer;
  uint8_t type = GPT_TIMER;
  int8_t channel = FspTimer::get_available_timer(type);
  if (channel < 0 || !timer.begin(TIMER_MODE_PERIODIC, type, channel, 1000.0f / TICK_MS, 0.0f, tick)) return;
  timer.setup_overflow_irq();
  timer.open();
  timer.start();
}

#elif defined(ARDUINO_ARCH_MBED)
#include <mbed.h>

static void tick() {
  if (hung()) NVIC_SystemReset();
}

static void startTimer() {
  static mbed::Ticker timer;
  timer.attach(tick, std::chrono::milliseconds(TICK_MS));
}

#elif defined(ARDUINO_NRF52_ADAFRUIT)
static void tick(TimerHandle_t) {  // in a task that outranks loop()
  if (hung()) NVIC_SystemReset();
}

static void startTimer() {
  static SoftwareTimer timer;
  timer.begin(TICK_MS, tick);
  timer.start();
}

#elif defined(ARDUINO_ARCH_ESP8266)
static void IRAM_ATTR tick() {
  timer0_write(ESP.getCycleCount() + TICK_MS * (F_CPU / 1000));
  if (!hung()) return;
  GPEC = 0xFFFF;  // its restart would leave the pins driven until the core starts
  GP16E = 0;
  ESP.reset();
}

static void startTimer() {
  timer0_isr_init();
  timer0_attachInterrupt(tick);
  tick();
}

#else
#warning "epochq has no hang guard for this board: a sketch that hangs leaves the outputs on"
static void startTimer() {}
#endif

void epochq::setHangLimit(uint16_t ms) {
  static bool started;
  watchFor(ms);
  if (!ms || started) return;
  started = true;
  startTimer();
}

void epochq::feedHangGuard() { fed = true; }
#endif
