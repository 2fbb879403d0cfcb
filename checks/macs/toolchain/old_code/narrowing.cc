// Clang once missed a narrowing conversion if it went through a constant reference.
struct Size {
  const int& value;
};

int Narrow(long wide) { return Size{wide}.value; }
