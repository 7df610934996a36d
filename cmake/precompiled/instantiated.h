#pragma once

#include "libraries.h"

// Clang leaves the virtual functions of LibTorch's templates out of a precompiled header, and every
// file that uses it spends 3 s on them. Checking a format string makes it do that work here, in a
// second header on top of the first, once.
inline std::string fulgur_instantiate(float x) { return fmt::format("{}{}{}{}", x, x, x, x); }
