// An ordinary sketch, which knows nothing of epochq. It prints the fan's speed, and takes lines such as "P128".

const int PWM_PIN = 9, TACHO_PIN = A0;  // the tachogenerator gives 5 V at 3,000 rpm
unsigned long printedAt;
int duty = -1;  // as read so far; -1 outside a command

void setup() {
  Serial.begin(115200);
  pinMode(PWM_PIN, OUTPUT);
  Serial.println("Fan ready, version 2");
}

void loop() {
  while (Serial.available()) {
    char letter = Serial.read();
    if (duty >= 0 && duty < 100 && isDigit(letter)) {
      duty = 10 * duty + letter - '0';
      continue;
    }
    if (duty >= 0 && letter == '\n') analogWrite(PWM_PIN, min(duty, 255));
    duty = letter == 'P' ? 0 : -1;
  }
  if (millis() - printedAt >= 20) {
    printedAt = millis();
    Serial.print("rpm: ");
    Serial.println(analogRead(TACHO_PIN) * 3000.0 / 1023, 1);
  }
}
