// Usage: exported_peer ARCHIVE RECORD. Imports the archive, and prints how far it is from what
// PyTorch recorded, one comparison a line.
#include <iostream>

#include "exported/reference.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: exported_peer ARCHIVE RECORD\n";
    return 2;
  }
  const reference::Record record(argv[2]);
  const auto load = [&] { return fulgur::load_exported(argv[1]); };
  for (const auto& [name, difference] : reference::compare(load, record))
    std::cout << name << ": " << difference << '\n';
}
