// An iterator that claims random access, and has only the operators that std::sort once used.
#include <algorithm>
#include <cstddef>
#include <iterator>

struct Cursor {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = int;
  using difference_type = std::ptrdiff_t;
  using pointer = int*;
  using reference = int&;

  int* at;

  int& operator*() const { return *at; }
  Cursor& operator++() { return *this += 1; }
  Cursor& operator--() { return *this += -1; }
  Cursor& operator+=(std::ptrdiff_t count) {
    at += count;
    return *this;
  }
  Cursor operator+(std::ptrdiff_t count) const { return {at + count}; }
  Cursor operator-(std::ptrdiff_t count) const { return {at - count}; }
  std::ptrdiff_t operator-(Cursor other) const { return at - other.at; }
  bool operator==(Cursor other) const { return at == other.at; }
  bool operator!=(Cursor other) const { return at != other.at; }
  bool operator<(Cursor other) const { return at < other.at; }
  bool operator>(Cursor other) const { return at > other.at; }
  bool operator>=(Cursor other) const { return at >= other.at; }
};

void Sort(int* values, int count) { std::sort(Cursor{values}, Cursor{values + count}); }
