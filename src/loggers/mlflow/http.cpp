#include "loggers/mlflow/http.h"

#include <utility>

#include "core/fail.h"

namespace fulgur::detail {

namespace {

constexpr size_t most_reply_bytes = 16U << 20U;

size_t collect(char* bytes, size_t /*one*/, size_t count, void* target) {
  std::string& body = *static_cast<std::string*>(target);
  if (body.size() > most_reply_bytes) return 0;
  body.append(bytes, count);
  return count;
}

}  // namespace

HttpClient::HttpClient(const std::string& bearer_token) {
  static const bool ready = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
  transfers_.reset(curl_multi_init());
  request_.reset(curl_easy_init());
  headers_.reset(curl_slist_append(nullptr, "Content-Type: application/json"));
  if (!ready || !transfers_ || !request_ || !headers_) fail("MLflowLogger: libcurl cannot start");

  CURL* request = request_.get();
  curl_easy_setopt(request, CURLOPT_HTTPHEADER, headers_.get());
  curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(request, CURLOPT_TIMEOUT, 60L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Or else a name lookup that hangs would hold the end of the run up.
  curl_easy_setopt(request, CURLOPT_QUICK_EXIT, 1L);
#endif
  curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(request, CURLOPT_WRITEDATA, &reply_.body);
  if (!bearer_token.empty()) {
    curl_easy_setopt(request, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(request, CURLOPT_XOAUTH2_BEARER, bearer_token.c_str());
  }
}

HttpReply HttpClient::send(const std::string& url, const std::string& body,
                           const std::stop_token& stop) {
  CURL* request = request_.get();
  curl_easy_setopt(request, CURLOPT_URL, url.c_str());
  curl_easy_setopt(request, CURLOPT_COPYPOSTFIELDS, body.c_str());
  if (body.empty()) curl_easy_setopt(request, CURLOPT_HTTPGET, 1L);

  curl_multi_add_handle(transfers_.get(), request);
  int count = 0;
  while (!stop.stop_requested() && curl_multi_perform(transfers_.get(), &count) == CURLM_OK &&
         count > 0) {
    curl_multi_poll(transfers_.get(), nullptr, 0, /*timeout_ms=*/20, nullptr);
  }
  const CURLMsg* done = curl_multi_info_read(transfers_.get(), &count);
  if (done && done->data.result == CURLE_OK) {
    curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &reply_.status);
  } else {
    reply_.body = done ? curl_easy_strerror(done->data.result) : "no answer within flush_timeout";
  }
  curl_multi_remove_handle(transfers_.get(), request);
  return std::exchange(reply_, {});
}

std::string HttpClient::escaped(const std::string& text) const {
  const std::unique_ptr<char, decltype(&curl_free)> result(
      curl_easy_escape(request_.get(), text.data(), static_cast<int>(text.size())), curl_free);
  return result ? result.get() : "";
}

}  // namespace fulgur::detail
