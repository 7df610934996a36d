#pragma once

#include <curl/curl.h>

#include <memory>
#include <stop_token>
#include <string>

namespace fulgur::detail {

struct HttpReply {
  long status = 0;  ///< 0 if there was no answer; the body then says why.
  std::string body;
};

/// One connection for JSON requests, used by one thread.
class HttpClient {
 public:
  explicit HttpClient(const std::string& bearer_token);

  /// A POST of the body, or a GET if that is empty. A stop request ends it within 20 ms.
  HttpReply send(const std::string& url, const std::string& body, const std::stop_token& stop);
  std::string escaped(const std::string& text) const;

 private:
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> transfers_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> request_{nullptr, curl_easy_cleanup};
  HttpReply reply_;
};

}  // namespace fulgur::detail
