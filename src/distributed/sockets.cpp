#include "distributed/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/fail.h"

namespace fulgur::detail {

Listener listen_on_loopback(uint16_t port) {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (bind(descriptor, generic, length) != 0 || listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, generic, &length) != 0) {
    const int reason = errno;
    close(descriptor);
    fail("Trainer: cannot listen on port {} of loopback: {}; set MASTER_PORT to a free one", port,
         std::generic_category().message(reason));
  }
  return {.descriptor = descriptor, .port = ntohs(address.sin_port)};
}

std::string address_towards(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "9", &wanted, &found); error != 0) {
    fail("Trainer: cannot find the host \"{}\" of rank 0: {}; check MASTER_ADDR", host,
         gai_strerror(error));
  }
  std::array<char, NI_MAXHOST> name{};
  for (const addrinfo* peer = found; peer != nullptr && name[0] == '\0'; peer = peer->ai_next) {
    const int descriptor = socket(peer->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sockaddr_storage own{};
    socklen_t length = sizeof own;
    auto* generic = reinterpret_cast<sockaddr*>(&own);
    if (connect(descriptor, peer->ai_addr, peer->ai_addrlen) == 0 &&
        getsockname(descriptor, generic, &length) == 0) {
      getnameinfo(generic, length, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
    }
    close(descriptor);
  }
  freeaddrinfo(found);
  if (name[0] == '\0')
    fail("Trainer: there is no route to \"{}\", the host of rank 0; check MASTER_ADDR", host);
  return name.data();
}

}  // namespace fulgur::detail
