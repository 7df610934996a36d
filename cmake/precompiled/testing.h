#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "libraries.h"

// See instantiated.h.
inline std::string fulgur_instantiate(char x) { return fmt::format("{}{}{}{}{}", x, x, x, x, x); }
