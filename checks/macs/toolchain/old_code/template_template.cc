// Two partial specialisations, of which only one used to match a template with a default argument.
template <typename T, typename Extra = void>
struct Box {};

template <typename T>
struct Rebind;
template <template <typename> class Outer, typename T>
struct Rebind<Outer<T>> {};
template <typename T>
struct Rebind {
  using unmatched = T;
};

Rebind<Box<int>>::unmatched box;
