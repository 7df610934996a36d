// Frozen: see ../README.md.
#include <cmath>
#include <cstdio>
#include <cstdlib>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

inline void expect(bool holds, const char* claim, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: no longer true: %s\n", file, line, claim);
  std::exit(1);
}

inline bool near(double a, double b) { return std::abs(a - b) < 1e-5; }

template <class Action>
bool is_refused(Action action) {
  try {
    action();
  } catch (const fulgur::Error&) {
    return true;
  }
  return false;
}
