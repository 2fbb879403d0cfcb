namespace tflite {

float Negate(float value) { return -value; }

}  // namespace tflite
