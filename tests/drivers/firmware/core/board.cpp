// Runs a sketch on the stand-in core. Usage: board PORT, where PORT is one of the kinds below.
//
// Each line in is "ORDER MILLISECONDS [HEX]": the bytes arrive, and that long passes as ORDER says.
//   loop   the sketch runs           hang   it does not           crash   a hard fault
//   deaf   as loop, but from now on the host does not read        print   it prints, without end
// Each line out is "DUTY OFF_MS RESTARTS BLOCKED_MS HEX": the duty on pin 9, how far into this order it was last
// on, the restarts so far, the longest write so far, and the bytes sent. After a restart the sketch runs no more.
#include <Arduino.h>
#include <assert.h>
#include <stdio.h>
#include <string.h>

void setup();
void loop();
extern "C" __attribute__((weak)) int sysTickHook();
extern "C" __attribute__((weak)) void HAL_SYSTICK_Callback();
extern "C" __attribute__((weak)) void HardFault_Handler();

struct Port {
  const char *kind;
  int capacity, byteUs;
  int reportedRoom;  // -1 for the truth
  int givesUpUs;     // 0 for never
};
const Port PORTS[] = {
    {"usb", 256, 10, -1, 0},    {"samd-usb", 64, 10, 63, 70000}, {"r4-uart", 1, 87, 0, 0},
    {"uart", 63, 87, -1, 0},    {"uart-9600", 63, 1042, -1, 0},
};

struct Interrupted {};
const int MOTOR = 9, STEP_US = 10;
static Port port;
static uint64_t nowUs = 1000, deadline = -1, lastOn, drainedAt, blockedUs;
static int restarts, queued;
static bool interrupting, deaf, gaveUp;
static char incoming[1024], *unread = incoming, sent[65536], *sentEnd = sent;
Stream Serial;

namespace chip {
Alarm watchdog, timer;
static Alarm sysTick;
int duties[32];
void Alarm::start(uint64_t us, void (*callback)()) { *this = {us ? nowUs + us : 0, us, callback}; }
void Alarm::feed() { due = due ? nowUs + periodUs : 0; }
void restart() {
  restarts++;
  watchdog = timer = sysTick = {};
  throw Interrupted();
}
void systemReset() {
  memset(duties, 0, sizeof duties);
  restart();
}
}  // namespace chip

static void step() {
  if (interrupting) return;
  nowUs += STEP_US;
  if (chip::duties[MOTOR]) lastOn = nowUs;
  if (deaf || !queued) drainedAt = nowUs;
  if (nowUs - drainedAt >= uint64_t(port.byteUs)) queued--, drainedAt = nowUs;
  interrupting = true;
  chip::Alarm *alarms[] = {&chip::watchdog, &chip::timer, &chip::sysTick};
  for (chip::Alarm *alarm : alarms) {
    if (!alarm->due || nowUs < alarm->due) continue;
    alarm->due = alarm->periodUs ? nowUs + alarm->periodUs : 0;
    alarm->ring();
  }
  interrupting = false;
  if (nowUs > deadline + 1000000) throw Interrupted();  // stuck in a write
}

unsigned long micros() { return step(), uint32_t(nowUs); }
unsigned long millis() { return nowUs / 1000; }

int Stream::available() { return strlen(unread) / 2; }

int Stream::read() {
  unsigned byte;
  sscanf((unread += 2) - 2, "%2x", &byte);
  return byte;
}

#ifndef ARDUINO_ARCH_SAM
int Stream::availableForWrite() { return port.reportedRoom < 0 ? port.capacity - queued : port.reportedRoom; }
#endif

size_t Stream::write(const uint8_t *bytes, size_t count) {
  for (uint64_t began = nowUs, done = 0; done < count; done++, queued++) {
    while (queued == port.capacity) {
      if ((gaveUp = gaveUp || (port.givesUpUs && nowUs - began >= uint64_t(port.givesUpUs)))) return 0;
      step();
      if (nowUs - began > blockedUs) blockedUs = nowUs - began;
    }
    if (!deaf) sentEnd += sprintf(sentEnd, "%02x", bytes[done]);
  }
  return count;
}

int main(int, char **argv) {
  for (const Port &known : PORTS)
    if (!strcmp(known.kind, argv[1])) port = known;
  if (sysTickHook) chip::sysTick.start(1000, [] { assert(!sysTickHook()); });  // or the core would skip the tick
  if (HAL_SYSTICK_Callback) chip::sysTick.start(1000, HAL_SYSTICK_Callback);
  setup();
  for (char line[1100], order[8]; fgets(line, sizeof line, stdin); *(sentEnd = sent) = 0) {
    int ms;
    sscanf(line, "%7s %d %1000s", order, &ms, &(*(unread = incoming) = 0));
    const uint64_t began = lastOn = nowUs;
    deadline = began + ms * 1000ULL;
    deaf = deaf || !strcmp(order, "deaf");
    while (nowUs < deadline) try {
        step();
        if (restarts || !strcmp(order, "hang")) continue;
        if (!strcmp(order, "crash")) HardFault_Handler();
        else if (!strcmp(order, "print")) Serial.write((const uint8_t *)"debug\n", 6);
        else loop();
      } catch (Interrupted) {
        interrupting = false;
      }
    printf("%d %f %d %f %s\n", chip::duties[MOTOR], (lastOn - began) / 1e3, restarts, blockedUs / 1e3, sent);
    fflush(stdout);
  }
}
