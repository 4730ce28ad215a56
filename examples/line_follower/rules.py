def fast_and_centred(sensors, actuators):
    speed = (actuators["left"] + actuators["right"]) / 2
    return speed * (1 - abs(sensors["offset"]) / 0.04)
