#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "fulgur/cli/detail/flag_variable.h"
#include "fulgur/core/options.h"
#include "fulgur/core/stage.h"

namespace fulgur {

namespace detail {
struct Setting;
}

struct FlagOptions {
  FULGUR_OPTIONS;
  std::vector<std::string> choices{};  ///< The only values allowed, as they are typed.
  /// Another flag, such as "data", whose value this one is about. An evaluation that is given that
  /// flag does not take this one over from the checkpoint's run.
  std::string describes{};
  std::optional<double> max{};  ///< For numbers, as min is; both ends are allowed.
  std::optional<double> min{};
  std::vector<Stage> required_for{};  ///< The subcommands that cannot do without it.
};

/// One of the program's own settings: `--name` on the command line, and `name:` in a config.
class Flag final {
 public:
  /// The variable holds the default, and then the value. It is a bool, a number, a std::string or a
  /// std::filesystem::path, or a std::optional or std::vector of one of these.
  template <class T>
  Flag(std::string name, T& variable, std::string help, FlagOptions options = {})
      : name_(std::move(name)),
        help_(std::move(help)),
        options_(std::move(options)),
        variable_(detail::flag_variable(variable)) {}

 private:
  friend struct detail::Setting;

  std::string name_;
  std::string help_;
  FlagOptions options_;
  detail::FlagVariable variable_;
};

}  // namespace fulgur
