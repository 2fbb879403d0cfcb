// TensorFlow's type_traits.h declares its quantised types to be signed.
#include <type_traits>

struct Quantised {};

namespace std {
template <>
struct is_signed<Quantised> : true_type {};
}  // namespace std
