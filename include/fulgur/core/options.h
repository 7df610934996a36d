#pragma once

namespace fulgur::detail {

/// First member of every options struct: only designated initialisers compile, so a field can be
/// added anywhere later. Fields are alphabetical, since designators must follow declaration order.
struct NamedOnly {
  explicit NamedOnly() = default;
};

}  // namespace fulgur::detail

#define FULGUR_OPTIONS ::fulgur::detail::NamedOnly use_designators = ::fulgur::detail::NamedOnly()
