// libc++'s headers once included many others, so code could leave those out.
#include <algorithm>
#include <string>

std::function<int()> callback;
