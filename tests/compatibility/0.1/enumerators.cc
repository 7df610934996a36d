// Frozen: see ../README.md. Tables that are indexed by an enumerator.
#include <fulgur/fulgur.h>

#include "expect.inc"

using namespace fulgur;

int main() {
  EXPECT(static_cast<int>(Verdict::skipped) == 0);
  EXPECT(static_cast<int>(Verdict::failed) == 3);
  EXPECT(static_cast<int>(Verify::strict) == 2);
  EXPECT(static_cast<int>(Check::target_pairing) == 7);
}
