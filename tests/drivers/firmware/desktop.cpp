// The Arduino library's rules as the device of the test vectors, with a clock that the test sets.
// Each line in is "MICROSECONDS BUTTON HEX", and each line out is "STATE DRIVE HEX".
#include <iostream>
#include <sstream>
#include <string>

#include "EpochqRules.h"

static uint32_t clockUs;
static bool button;
static float output = 1;

struct Desktop final : epochq::Rules {
  using Rules::Rules;
  std::string sent;
  uint32_t now() override { return clockUs; }
  void send(const uint8_t *bytes, uint16_t count) override {
    for (; count--; bytes++) sent += {"0123456789abcdef"[*bytes >> 4], "0123456789abcdef"[*bytes & 15]};
  }
};

int main(int, char **argv) {
  Desktop device({argv[1], [](float *sensors) { sensors[0] = 1.5, sensors[1] = -2; },
                  [](const float *values) { output = values[0]; }, [] { output = NAN; },
                  [](uint32_t elapsedMs) { return elapsedMs >= 10; }, [] { return button; }},
                 std::stoul(argv[2]));
  device.begin();
  for (std::string line; std::getline(std::cin, line); device.sent.clear()) {
    std::string hex;
    std::istringstream(line) >> clockUs >> button >> hex;
    device.tend();
    for (size_t at = 0; at < hex.size(); at += 2) device.feed(std::stoi(hex.substr(at, 2), nullptr, 16));
    std::cout << int(device.state()) << ' ' << output << ' ' << device.sent << std::endl;
  }
}
