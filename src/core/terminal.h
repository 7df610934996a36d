#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// Whether standard error is a terminal that can redraw, and messages still go there.
bool has_live_terminal();

/// The terminal's width now.
size_t terminal_columns();

/// The text in the given SGR style, unless NO_COLOR is set or there is no live terminal.
std::string styled(std::string_view text, std::string_view style);

/// A line at the foot of the terminal, which gives way to whatever the program prints.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  void draw(std::string_view text);
  void clear();

 private:
  bool shown_ = false;
};

}  // namespace fulgur::detail
