// The standard never allowed char here, but libc++ did.
#include <random>

char Letter(std::mt19937& source) { return std::uniform_int_distribution<char>('a', 'z')(source); }
