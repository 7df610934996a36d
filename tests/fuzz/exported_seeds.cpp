// Writes one edit of each kind for each fixture, in the form that exported_fuzzer.cpp reads.
#include <filesystem>
#include <fstream>
#include <string>

int main(int /*argc*/, char** argv) {
  for (char fixture = 0; fixture < 13; ++fixture) {
    for (char kind = 0; kind < 6; ++kind) {
      const std::string name = std::to_string(fixture) + "-" + std::to_string(kind);
      std::ofstream(std::filesystem::path(argv[1]) / name, std::ios::binary)
          << std::string{fixture, kind, 1, kind, 2, fixture, '('};
    }
  }
}
