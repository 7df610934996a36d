#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

namespace support {

/// A drawn integer from `least` to `most`, whatever size RapidCheck has grown to.
inline int64_t between(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

inline bool maybe() { return between(0, 1) == 1; }

}  // namespace support
