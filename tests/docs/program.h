#pragma once

#include <functional>
#include <map>
#include <string>

namespace manual {

/// One of the manual's whole programs. They share a file, since each would cost seconds to build.
class Program {
 public:
  Program(const std::string& name, int (*main)(int, char**)) { all()[name] = main; }
  Program(const std::string& name, int (*main)()) {
    all()[name] = [main](int /*argc*/, char** /*argv*/) { return main(); };
  }

  /// Takes `manual PAGE NUMBER [ARGUMENT...]`.
  static int run(int argc, char** argv) {
    const auto& main = all().at(argc < 3 ? "" : std::string(argv[1]) + " " + argv[2]);
    argv[2] = argv[0];
    return main(argc - 2, argv + 2);
  }

 private:
  static std::map<std::string, std::function<int(int, char**)>>& all() {
    static std::map<std::string, std::function<int(int, char**)>> programs;
    return programs;
  }
};

}  // namespace manual
