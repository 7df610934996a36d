#pragma once

#include <cstdint>
#include <string>

namespace fulgur::detail {

inline constexpr const char* loopback_address = "127.0.0.1";

inline bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

struct Listener {
  int descriptor;
  uint16_t port;
};

/// A socket that listens on loopback only; port 0 means a free one. c10d's own listens everywhere.
Listener listen_on_loopback(uint16_t port);

/// This machine's address on its route to the host. Nothing is sent.
std::string address_towards(const std::string& host);

}  // namespace fulgur::detail
