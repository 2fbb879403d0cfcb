// The keyword `template` once needed no list of arguments after the name.
template <typename Maker>
int Make() {
  return Maker::template Make(1);
}

struct Identity {
  template <typename T>
  static T Make(T value) {
    return value;
  }
};

int One() { return Make<Identity>(); }
