#include "loggers/mlflow/api.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "core/unicode.h"

namespace fulgur::detail {

using nlohmann::json;

namespace {

constexpr size_t most_key_bytes = 250, most_value_bytes = 6000;
constexpr std::string_view key_tag = "fulgur.run_key";

/// The server takes only letters, digits and a few signs in a name.
std::string allowed_key(std::string_view name) {
  std::string key = valid_utf8(name, most_key_bytes);
  for (char& letter : key) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x80 && std::isalnum(byte) == 0 &&
        std::string_view("-. :/").find(letter) == std::string::npos)
      letter = '_';
  }
  return key;
}

json number_json(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

std::string text_at(const json& reply, const char* path) {
  const json::json_pointer pointer(path);
  return reply.contains(pointer) && reply[pointer].is_string() ? reply[pointer].get<std::string>()
                                                               : "";
}

}  // namespace

int64_t milliseconds_now() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

MLflowRun::MLflowRun(MLflowLoggerOptions options, std::string key, std::stop_token stop)
    : options_(std::move(options)),
      key_(std::move(key)),
      stop_(std::move(stop)),
      http_(options_.token) {}

json MLflowRun::call(const std::string& endpoint, const json& request) {
  const std::string body =
      request.is_null() ? "" : request.dump(-1, ' ', false, json::error_handler_t::replace);
  const HttpReply reply =
      http_.send(options_.tracking_uri + "/api/2.0/mlflow/" + endpoint, body, stop_);
  if (reply.status == 0) throw MLflowFault(reply.body, 0);
  json answer = json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  if (reply.status == 200 && answer.is_object()) return answer;
  std::string message = valid_utf8(text_at(answer, "/message"), 300);
  std::ranges::replace_if(message, [](unsigned char byte) { return byte < ' '; }, ' ');
  throw MLflowFault(fmt::format("HTTP {} from {}: {}", reply.status, endpoint,
                                message.empty() ? "not an answer of MLflow's" : message),
                    reply.status);
}

std::string MLflowRun::experiment_id() {
  const std::string& name = options_.experiment_name;
  const auto find = [&] {
    return text_at(call("experiments/get-by-name?experiment_name=" + http_.escaped(name), nullptr),
                   "/experiment/experiment_id");
  };
  try {
    return find();
  } catch (const MLflowFault& fault) {
    if (fault.status() != 404) throw;
  }
  try {
    return text_at(call("experiments/create", {{"name", name}}), "/experiment_id");
  } catch (const MLflowFault& fault) {
    // Another run of a sweep may have been quicker.
    if (fault.status() != 400) throw;
    return find();
  }
}

void MLflowRun::open() {
  const std::string experiment = experiment_id();
  id_ = text_at(call("runs/search", {{"experiment_ids", json::array({experiment})},
                                     {"filter", fmt::format("tags.`{}` = '{}'", key_tag, key_)}}),
                "/runs/0/info/run_id");
  if (!id_.empty()) return set_status("RUNNING");

  json request{{"experiment_id", experiment}, {"start_time", milliseconds_now()}};
  if (!options_.run_name.empty()) request["run_name"] = options_.run_name;
  request["tags"].push_back({{"key", key_tag}, {"value", key_}});
  for (const auto& [name, value] : options_.tags)
    request["tags"].push_back({{"key", allowed_key(name)}, {"value", value}});
  id_ = text_at(call("runs/create", request), "/run/info/run_id");
  if (id_.empty()) throw MLflowFault("the answer to runs/create has no run_id", 200);
}

void MLflowRun::log(std::span<const MLflowMetric> metrics) {
  json request{{"run_id", id_}};
  for (const MLflowMetric& metric : metrics) {
    request["metrics"].push_back({{"key", allowed_key(metric.name)},
                                  {"value", number_json(metric.value)},
                                  {"step", metric.step},
                                  {"timestamp", metric.milliseconds}});
  }
  call("runs/log-batch", request);
}

void MLflowRun::log(std::span<const MLflowParam> params) {
  json request{{"run_id", id_}};
  for (const auto& [name, value] : params)
    request["params"].push_back(
        {{"key", allowed_key(name)}, {"value", valid_utf8(value, most_value_bytes)}});
  call("runs/log-batch", request);
}

void MLflowRun::set_status(const std::string& status) {
  json request{{"run_id", id_}, {"status", status}};
  if (status != "RUNNING") request["end_time"] = milliseconds_now();
  call("runs/update", request);
}

}  // namespace fulgur::detail
