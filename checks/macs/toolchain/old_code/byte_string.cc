// A string of bytes needs the char_traits that libc++ once had for every type.
#include <cstdint>
#include <string>

std::size_t Length(const std::uint8_t* bytes) {
  return std::basic_string<std::uint8_t>(bytes).size();
}
