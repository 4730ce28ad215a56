// The device's side of epochq's wire protocol, version 1, for any board. The rule numbers are the protocol's.
#pragma once

#include <math.h>

#include "EpochqFrames.h"

namespace epochq {

const uint8_t MAX_SENSORS = 16, MAX_ACTUATORS = 8, MAX_NAME_BYTES = 229;

// Mixed case, because boards' headers take words such as RESET and DISABLED for macros.
enum class State : uint8_t { Safe, Armed, Resetting, Running, Latched, Busy };
enum class Cause : uint8_t { Boot, Stop, Watchdog, EmergencyStop, BadCommand, LinkLost };
enum class Kind : uint8_t {
  Hello = 1, Arm, Reset, Poll, Command, Exchange, Stop, Gone, EmergencyStop, Release, Welcome = 0x81, Sample
};

// What you write. None of these may wait.
struct Rig {
  const char *names;                   // "sensor,sensor;actuator,actuator"
  void (*read)(float *sensors);        // one left unset is reported as failed
  void (*drive)(const float *values);  // one for each actuator
  void (*safe)();                      // every output off
  bool (*reset)(uint32_t elapsedMs);   // called until it returns true; nullptr if a person resets the rig
  bool (*stopPressed)();               // nullptr if there is no stop button
};

class Rules {
 public:
  // With no boot id, one is made from the first HELLO: its host is random, and its number and time vary.
  explicit Rules(const Rig &rig, uint32_t boot = 0) : rig_(rig), boot_(boot) {}

  State state() const { return state_; }
  bool armed() const { return state_ != State::Safe && state_ != State::Latched; }

  // Turns the outputs off. False if the names are not usable, and then nothing is ever answered.
  bool begin() {
    rig_.safe();
    const char *actuators = strchr(rig_.names, ';');
    if (!actuators || strlen(rig_.names) > MAX_NAME_BYTES) return false;
    sensors_ = actuators_ = 1;
    for (const char *at = rig_.names; *at; at++) (at < actuators ? sensors_ : actuators_) += *at == ',';
    return usable_ = sensors_ <= MAX_SENSORS && actuators_ <= MAX_ACTUATORS;
  }

  // Call every few milliseconds.
  void tend() {
    guard();
    if (state_ != State::Resetting) return;
    uint32_t passedMs = (now() - resetClock_) / 1000;
    resetClock_ += passedMs * 1000;
    if (!rig_.reset(resetMs_ += passedMs)) return;
    rig_.safe();
    state_ = State::Running;
  }

  void feed(uint8_t byte) {
    uint8_t length = reader_.feed(byte);
    if (!length || !usable_) return;
    guard();
    const uint8_t *message = reader_.message();
    handle({Kind(message[0]), get<uint32_t>(message + 1), get<uint16_t>(message + 5), message + HEADER_BYTES,
            uint8_t(length - HEADER_BYTES)});
  }

 protected:
  ~Rules() = default;
  virtual uint32_t now() = 0;  // microseconds
  virtual void send(const uint8_t *bytes, uint16_t count) = 0;
  virtual void onArmed(uint32_t /* watchdogMs */) {}
  virtual void onDisarmed() {}

  void guard() {
    if (rig_.stopPressed && rig_.stopPressed()) latch();
    if (armed() && now() - fed_ >= watchdog_) disarm(Cause::Watchdog);
  }

  void latch() {
    if (state_ == State::Latched) return;
    disarm(Cause::EmergencyStop);
    state_ = State::Latched;
    turn_++;
  }

 private:
  struct Request {
    Kind kind;
    uint32_t host;
    uint16_t number;
    const uint8_t *body;
    uint8_t size;
  };

  void disarm(Cause cause) {
    rig_.safe();
    applied_ = since_ = 0;
    cause_ = cause;
    state_ = State::Safe;
    onDisarmed();
  }

  bool fromOwner(const Request &request) const { return armed() && request.host == owner_; }
  bool fresh(const Request &request, uint32_t watchdog) { return now() - get<uint32_t>(request.body) <= 2 * watchdog; }

  void handle(const Request &request) {
    const Kind kind = request.kind;
    const bool claims = kind == Kind::Arm || kind == Kind::Release;
    if (kind == Kind::Hello) return welcome(request);  // 1
    if (kind == Kind::Gone) {                          // 2
      if (fromOwner(request)) disarm(Cause::LinkLost);
      return;
    }
    if (kind == Kind::EmergencyStop) {  // 3
      latch();
    } else if (kind < Kind::Hello || kind > Kind::Release || request.size < (claims ? 14 : 4)) {  // 4
      return;
    } else if (fromOwner(request)) {  // 5
      if (!obey(request)) return;
    } else if (claims) {  // 6
      claim(request);
    }
    if (kind == Kind::Command) return;
    FrameWriter reply;
    sample(request, reply);
    send(reply.bytes(), reply.size());
  }

  // False if the request needs no further reply.
  bool obey(const Request &request) {
    if (uint16_t(request.number - newest_ - 1) >= 32767) return false;
    newest_ = request.number;
    if (request.kind == Kind::Stop) {
      disarm(Cause::Stop);
      return true;
    }
    if (!fresh(request, watchdog_)) return true;
    fed_ = now();
    if (request.kind == Kind::Reset && state_ == State::Armed && rig_.reset) {
      state_ = State::Resetting;
      resetClock_ = fed_;
      resetMs_ = 0;
    }
    if (request.kind == Kind::Command) drive(request);
    if (request.kind != Kind::Exchange) return true;
    FrameWriter reply;
    sample(request, reply);
    guard();  // a sensor may have been slow
    drive(request);
    send(reply.bytes(), reply.size());
    return false;
  }

  void drive(const Request &request) {
    if (state_ != State::Armed && state_ != State::Running) return;
    if (request.size != 4 + 4 * actuators_) return disarm(Cause::BadCommand);
    float values[MAX_ACTUATORS];
    memcpy(values, request.body + 4, 4 * actuators_);
    for (uint8_t i = 0; i < actuators_; i++)
      if (!isfinite(values[i])) return disarm(Cause::BadCommand);
    rig_.drive(values);
    applied_ = request.number;
    since_ = now();
    state_ = State::Running;
  }

  void claim(const Request &request) {
    const bool arms = request.kind == Kind::Arm;
    if (state_ != (arms ? State::Safe : State::Latched) || (rig_.stopPressed && rig_.stopPressed())) return;
    uint32_t watchdogMs = get<uint32_t>(request.body + 10);
    watchdogMs = watchdogMs == 0 ? 100 : watchdogMs > 600000 ? 600000 : watchdogMs;
    if (!boot_ || get<uint32_t>(request.body + 4) != boot_ || get<uint16_t>(request.body + 8) != turn_) return;
    if (!fresh(request, watchdogMs * 1000)) return;
    turn_++;
    state_ = arms ? State::Armed : State::Safe;
    if (!arms) return;
    owner_ = request.host;
    newest_ = request.number;
    watchdog_ = watchdogMs * 1000;
    fed_ = now();
    onArmed(watchdogMs);
  }

  void open(Kind kind, const Request &request, FrameWriter &reply) const {
    reply.put(kind);
    reply.put(request.host);
    reply.put(request.number);
  }

  State stateFor(const Request &request) const { return armed() && !fromOwner(request) ? State::Busy : state_; }

  void welcome(const Request &request) {
    if (!boot_) boot_ = (request.host ^ now() ^ uint32_t(request.number) << 16) | 1;
    FrameWriter reply;
    open(Kind::Welcome, request, reply);
    reply.put<uint8_t>(1);
    reply.put(stateFor(request));
    reply.put<uint8_t>(rig_.reset != nullptr);
    reply.put(boot_);
    reply.put(turn_);
    reply.put(now());
    reply.append(rig_.names, strlen(rig_.names));
    reply.finish();
    send(reply.bytes(), reply.size());
  }

  void sample(const Request &request, FrameWriter &reply) {
    float readings[MAX_SENSORS];
    for (float &reading : readings) reading = NAN;
    rig_.read(readings);
    open(Kind::Sample, request, reply);
    reply.put(stateFor(request));
    reply.put(cause_);
    reply.put(now());
    reply.put(applied_);
    reply.put(since_);
    reply.append(readings, 4 * sensors_);
    reply.finish();
  }

  const Rig rig_;
  FrameReader reader_;
  bool usable_ = false;
  uint8_t sensors_ = 0, actuators_ = 0;
  State state_ = State::Safe;
  Cause cause_ = Cause::Boot;
  uint16_t turn_ = 0, newest_ = 0, applied_ = 0;
  uint32_t boot_, owner_ = 0, watchdog_ = 0, fed_ = 0, since_ = 0, resetClock_ = 0, resetMs_ = 0;
};

}  // namespace epochq
