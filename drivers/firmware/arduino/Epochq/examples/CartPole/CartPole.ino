// A cart-pole on an Uno. A person stands the pole up between episodes:
//
//   epochq run cartpole --link serial:/dev/ttyACM0 --set "task.sensors.position.limits=[-0.4, 0.4]"
//
//   pin 9  the motor driver's PWM input, with a 10k resistor to ground: pins float while the board boots
//   pin 8  its direction input
//   pin 2  a stop button, to ground
//   A0     a potentiometer that measures the cart, at half scale in the middle of the track
//   A1     a potentiometer that measures the pole, at half scale when it is upright
#include <Epochq.h>

const uint8_t MOTOR_PIN = 9, DIRECTION_PIN = 8, STOP_PIN = 2;
const float TRACK_M = 1.0, POLE_TRAVEL_RAD = 4.7;  // what each potentiometer's full scale stands for
const uint32_t MEASURE_US = 4000;
const float SMOOTHING = 0.4;  // the weight of the newest speed

struct Axis {
  uint8_t pin;
  float fullScale, value, speed;

  float read() const { return (analogRead(pin) / 1023.0 - 0.5) * fullScale; }

  void measure(float seconds) {
    float newest = read();
    speed += SMOOTHING * ((newest - value) / seconds - speed);
    value = newest;
  }
};

Axis cart = {A0, TRACK_M, 0, 0}, pole = {A1, POLE_TRAVEL_RAD, 0, 0};
uint32_t measuredAt;

void readSensors(float *sensors) {
  sensors[0] = cart.read();
  sensors[1] = cart.speed;
  sensors[2] = pole.read();
  sensors[3] = pole.speed;
}

void drive(const float *values) {
  float power = constrain(values[0], -1, 1);
  digitalWrite(DIRECTION_PIN, power > 0);
  analogWrite(MOTOR_PIN, fabs(power) * 255);
}

// Not digitalWrite(), which leaves PWM running on many boards.
void safe() { analogWrite(MOTOR_PIN, 0); }

bool stopPressed() { return digitalRead(STOP_PIN) == LOW; }

epochq::Device device(Serial, {"position,velocity,angle,spin;motor", readSensors, drive, safe,
                               /* reset */ nullptr, stopPressed});

void setup() {
  pinMode(MOTOR_PIN, OUTPUT);
  pinMode(DIRECTION_PIN, OUTPUT);
  pinMode(STOP_PIN, INPUT_PULLUP);
  Serial.begin(115200);
  device.begin();
  cart.value = cart.read();
  pole.value = pole.read();
  measuredAt = micros();
}

void loop() {
  device.poll();
  uint32_t passed = micros() - measuredAt;
  if (passed < MEASURE_US) return;
  measuredAt += passed;
  cart.measure(passed * 1e-6);
  pole.measure(passed * 1e-6);
}
