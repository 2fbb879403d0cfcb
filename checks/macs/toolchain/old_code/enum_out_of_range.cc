// A constant that is outside the range of its enum.
enum Side { kLeft, kRight };

constexpr Side kNeither = static_cast<Side>(-1);
