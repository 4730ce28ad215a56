/* An Uno, a Nano or a Mega on a pty, no faster than real time. Usage: uno CHIP FIRMWARE.elf [BOOTLOADER.hex]
 *
 * Prints the pty's path, then "MICROSECONDS PIN LEVEL" for each change of a digital pin, on the chip's clock.
 * Pin 0, RX, is reported whenever bytes arrive, and pin -1 whenever the chip resets. Reads "pin NUMBER LEVEL",
 * "adc CHANNEL MILLIVOLTS" and "restart", and exits when its input closes. */
#include <fcntl.h>
#include <pty.h>
#include <simavr/avr_adc.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <simavr/sim_hex.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MHZ = 16, SLICE_US = 500, PINS = 14, RESET = -1 };

/* The port and the bit of each digital pin. */
static const char UNO[PINS][3] = {"D0", "D1", "D2", "D3", "D4", "D5", "D6", "D7", "B0", "B1", "B2", "B3", "B4", "B5"};
static const char MEGA[PINS][3] = {"E0", "E1", "E4", "E5", "G5", "E3", "H3", "H4", "H5", "H6", "B4", "B5", "B6", "B7"};
static const char (*pins)[3];

static avr_t *avr;
static int line, full, levels[PINS];
static FILE *out;

static void report(long pin, int level) { fprintf(out, "%llu %ld %d\n", (unsigned long long)avr->cycle / MHZ, pin, level); }
static void on_full(avr_irq_t *irq, uint32_t value, void *is_full) { full = is_full != NULL; }
static void on_byte(avr_irq_t *irq, uint32_t value, void *unused) { (void)!write(line, &(uint8_t){value}, 1); }
static void on_pin(avr_irq_t *irq, uint32_t value, void *pin) {
  if (levels[(long)pin] != (int)(value & 1)) report((long)pin, levels[(long)pin] = value & 1);
}

static avr_irq_t *uart(int irq) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), irq); }
static int bit(int pin) { return pins[pin][1] - '0'; }
static avr_irq_t *digital(int pin) { return avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ(pins[pin][0]), bit(pin)); }

/* A restart lets go of every pin, which simavr does not tell their listeners. */
static void (*reset_core)(avr_t *);
static void on_reset(avr_t *chip) {
  if (reset_core) reset_core(chip);
  report(RESET, 1);
  for (int pin = 2; pin < PINS; pin++) avr_raise_irq(digital(pin), 0);
}

static long long wall_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void obey(const char *order) {
  int which, value;
  if (!strcmp(order, "restart\n")) avr_reset(avr);
  if (sscanf(order, "adc %d %d", &which, &value) == 2) avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_ADC_GETIRQ, which), value);
  if (sscanf(order, "pin %d %d", &which, &value) == 2) {
    /* Or the pull-up would win at the port's next write. */
    avr_ioport_external_t held = {.name = pins[which][0], .mask = 1 << bit(which), .value = value << bit(which)};
    avr_ioctl(avr, AVR_IOCTL_IOPORT_SET_EXTERNAL(held.name), &held);
    avr_raise_irq(digital(which), value);
  }
}

static void start_from_bootloader(const char *path) {
  ihex_chunk_p chunks;
  int count = read_ihex_chunks(path, &chunks);
  for (int i = 0; i < count; i++) memcpy(avr->flash + chunks[i].baseaddr, chunks[i].data, chunks[i].size);
  avr->pc = avr->reset_pc = chunks[0].baseaddr;
  avr->codeend = avr->flashend;
}

int main(int argc, char **argv) {
  out = fdopen(dup(1), "w");
  dup2(2, 1); /* simavr chats on stdout */
  static elf_firmware_t firmware;
  if (argc < 3 || elf_read_firmware(argv[2], &firmware)) return 2;
  pins = strcmp(argv[1], "atmega2560") ? UNO : MEGA;
  avr = avr_make_mcu_by_name(argv[1]);
  avr_init(avr);
  avr_load_firmware(avr, &firmware);
  if (argc > 3) start_from_bootloader(argv[3]);
  avr->frequency = MHZ * 1000000;
  avr->vcc = avr->avcc = avr->aref = 5000;
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &(uint32_t){0});
  avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_byte, NULL);
  avr_irq_register_notify(uart(UART_IRQ_OUT_XON), on_full, NULL);
  avr_irq_register_notify(uart(UART_IRQ_OUT_XOFF), on_full, &full);
  for (long pin = 2; pin < PINS; pin++) avr_irq_register_notify(digital(pin), on_pin, (void *)pin);

  reset_core = avr->reset;
  avr->reset = on_reset;

  int port;
  struct termios raw = {0};
  cfmakeraw(&raw);
  if (openpty(&line, &port, NULL, &raw, NULL)) return 2;
  fcntl(line, F_SETFL, O_NONBLOCK);
  fcntl(0, F_SETFL, O_NONBLOCK);
  fprintf(out, "%s\n", ttyname(port));

  for (long long due = wall_us();;) {
    char order[64];
    while (fgets(order, sizeof order, stdin)) obey(order);
    if (feof(stdin)) return 0;
    clearerr(stdin);
    uint8_t byte;
    int received = 0;
    for (; !full && read(line, &byte, 1) == 1; received = 1) avr_raise_irq(uart(UART_IRQ_INPUT), byte);
    if (received) report(0, 1);
    for (avr_cycle_count_t end = avr->cycle + SLICE_US * MHZ; avr->cycle < end;)
      if (avr_run(avr) == cpu_Crashed) return 1;
    fflush(out);
    /* Time lost to a busy machine is not made up: a burst would trip the firmware's watchdog unfairly. */
    long long spare = (due += SLICE_US) - wall_us();
    if (spare > 0) usleep(spare);
    if (spare < -2 * SLICE_US) due = wall_us();
  }
}
