// The framing of epochq's wire protocol: 00 COBS(message, CRC-32) 00. No I/O and no heap.
#pragma once

#include <stdint.h>
#include <string.h>

namespace epochq {

const uint8_t HEADER_BYTES = 7, CRC_BYTES = 4;

// Bit by bit: it needs no table, and keeps up with 115,200 baud at 16 MHz.
inline uint32_t crc32(const uint8_t *bytes, uint8_t count) {
  uint32_t crc = 0xFFFFFFFF;
  while (count--) {
    crc ^= *bytes++;
    for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >> 1) ^ 0xEDB88320 : crc >> 1;
  }
  return ~crc;
}

// The wire is little-endian, like every chip that Arduino runs on.
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(float) == 4, "unsupported processor");

template <typename T>
T get(const uint8_t *bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

// Builds one frame in place.
class FrameWriter {
 public:
  template <typename T>
  void put(T value) {
    append(&value, sizeof value);
  }

  void append(const void *bytes, uint8_t count) {
    memcpy(bytes_ + size_, bytes, count);
    size_ += count;
  }

  // Call once, after the last put. Each zero becomes the distance to the next one.
  void finish() {
    put(crc32(bytes_ + 2, size_ - 2));
    uint16_t nextZero = size_;
    bytes_[0] = bytes_[1] = bytes_[size_++] = 0;
    for (uint16_t at = nextZero - 1; at > 0; at--) {
      if (bytes_[at]) continue;
      bytes_[at] = nextZero - at;
      nextZero = at;
    }
  }

  const uint8_t *bytes() const { return bytes_; }
  uint16_t size() const { return size_; }

 private:
  uint8_t bytes_[256];
  uint16_t size_ = 2;
};

// Finds sound messages among any bytes at all.
class FrameReader {
 public:
  // The length of the message that this byte completes, or 0. The message lasts until the next call.
  uint8_t feed(uint8_t byte) {
    if (byte) {
      if (size_ < CAPACITY) bytes_[size_] = byte;
      if (size_ <= CAPACITY) size_++;
      return 0;
    }
    uint8_t size = size_;
    size_ = 0;
    if (size > CAPACITY || size < 1 + HEADER_BYTES + CRC_BYTES) return 0;
    uint16_t at = 0;
    while (at < size) {
      uint8_t run = bytes_[at];
      bytes_[at] = 0;
      at += run;
    }
    uint8_t length = size - 1 - CRC_BYTES;
    return at == size && crc32(message(), length) == get<uint32_t>(message() + length) ? length : 0;
  }

  const uint8_t *message() const { return bytes_ + 1; }

 private:
  static const uint8_t CAPACITY = 48;
  uint8_t bytes_[CAPACITY];
  uint8_t size_ = 0;
};

}  // namespace epochq
