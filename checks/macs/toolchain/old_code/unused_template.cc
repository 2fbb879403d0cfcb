// As in FlatBuffers 1.12: a member that is wrong, in a template where nothing calls it.
template <typename T>
struct Span {
  T* data;
  void Clear() { this->misspelt = nullptr; }
};

Span<int> span;
