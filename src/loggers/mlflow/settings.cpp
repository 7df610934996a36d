#include "loggers/mlflow/settings.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <sstream>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/environment.h"
#include "core/fail.h"
#include "core/files.h"
#include "core/parse_number.h"
#include "core/text.h"

namespace fulgur::detail {

namespace {

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1).erase(0, text.find_first_not_of(" \t\r\n"));
  return text;
}

bool flag_variable(const char* name, bool otherwise) {
  const std::string value = lower_case(environment_variable(name));
  if (value.empty()) return otherwise;
  if (value != "true" && value != "1" && value != "false" && value != "0")
    fail("MLflowLogger: {} must be true, false, 1 or 0, but is \"{}\"", name,
         environment_variable(name));
  return value == "true" || value == "1";
}

/// The variable, or else its entry in the section [mlflow] of ~/.mlflow/credentials.
std::string credential(const char* name) {
  const std::filesystem::path path = environment_variable("HOME") + "/.mlflow/credentials";
  std::error_code absent;
  if (!environment_variable(name).empty() || !is_regular_file(path, absent) ||
      access(path.c_str(), R_OK) != 0)
    return environment_variable(name);
  std::istringstream lines(File(path, O_RDONLY).read_all());
  for (std::string line, section; std::getline(lines, line);) {
    line = trimmed(line);
    if (line.starts_with('[')) section = line;
    const size_t sign = line.find_first_of("=:");
    if (section != "[mlflow]" || sign == std::string::npos ||
        lower_case(trimmed(line.substr(0, sign))) != lower_case(name))
      continue;
    std::string value = trimmed(line.substr(sign + 1));
    // Python's configparser reads %% as %.
    for (size_t at = value.find("%%"); at != std::string::npos; at = value.find("%%", at + 1))
      value.erase(at, 1);
    return value;
  }
  return "";
}

std::string base64(std::string_view bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i)
      bits = (bits << 8U) | (i < group.size() ? static_cast<unsigned char>(group[i]) : 0U);
    for (size_t i = 0; i < 4; ++i)
      text += i <= group.size() ? digits[(bits >> (18 - (6 * i))) & 0x3FU] : '=';
  }
  return text;
}

/// The first of: the option, the address's own user, a user and password, the token's variable.
void choose_credentials(const std::string& given_token, Login login, HttpOptions& http) {
  if (given_token.empty() && login.user.empty() && login.password.empty()) {
    login = {.user = credential("MLFLOW_TRACKING_USERNAME"),
             .password = credential("MLFLOW_TRACKING_PASSWORD")};
    if (login.user.empty() || login.password.empty()) login = {};
  }
  if (given_token.empty() && !(login.user.empty() && login.password.empty())) {
    const std::string encoded = base64(login.user + ":" + login.password);
    http.authorization = "Basic " + encoded;
    http.secrets = {encoded, login.password};
    return;
  }
  const std::string token =
      trimmed(given_token.empty() ? environment_variable("MLFLOW_TRACKING_TOKEN") : given_token);
  if (token.find_first_of("\r\n") != std::string::npos)
    fail("MLflowLogger: the token has a line break in it; check token or MLFLOW_TRACKING_TOKEN");
  if (!token.empty()) http.authorization = "Bearer " + token;
  http.secrets = {token};
}

void choose_certificates(bool uses_tls, HttpOptions& http) {
  const auto path_in = [&](const char* name) {
    std::string path = environment_variable(name);
    if (std::error_code absent; uses_tls && !path.empty() && !std::filesystem::exists(path, absent))
      fail("MLflowLogger: {} names \"{}\", which does not exist", name, path);
    return path;
  };
  http.verifies_server = !flag_variable("MLFLOW_TRACKING_INSECURE_TLS", false);
  http.client_certificate = path_in("MLFLOW_TRACKING_CLIENT_CERT_PATH");
  http.trusted_certificates = path_in("MLFLOW_TRACKING_SERVER_CERT_PATH");
  if (!http.verifies_server && !http.trusted_certificates.empty()) {
    fail(
        "MLflowLogger: both MLFLOW_TRACKING_INSECURE_TLS and MLFLOW_TRACKING_SERVER_CERT_PATH are "
        "set; unset one");
  }
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (http.verifies_server && http.trusted_certificates.empty())
      http.trusted_certificates = path_in(name);
  }
}

long request_timeout(long otherwise) {
  const std::string text = trimmed(environment_variable("MLFLOW_HTTP_REQUEST_TIMEOUT"));
  if (text.empty()) return otherwise;
  const long seconds = parse_number<long>(text).value_or(0);
  if (seconds < 1)
    fail("MLflowLogger: MLFLOW_HTTP_REQUEST_TIMEOUT must be whole seconds, but is \"{}\"", text);
  return seconds;
}

void add_context_tags(std::map<std::string, std::string>& tags) {
  const std::string text = environment_variable("MLFLOW_RUN_CONTEXT");
  if (text.empty()) return;
  const auto context = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!context.is_object())
    return warn("MLflowLogger: MLFLOW_RUN_CONTEXT is not a JSON object, so it gives no tags");
  for (const auto& tag : context.items()) {
    tags.emplace(tag.key(),
                 tag.value().is_string() ? tag.value().get<std::string>() : tag.value().dump());
  }
}

}  // namespace

MLflowSettings::MLflowSettings(MLflowLoggerOptions given)
    : options(std::move(given)), run_id(environment_variable("MLFLOW_RUN_ID")) {
  require_at_least("MLflowLogger", "flush_timeout", options.flush_timeout.count(), 0);
  require_at_least("MLflowLogger", "max_queued_values", options.max_queued_values, 1);
  std::string& uri = options.tracking_uri;
  if (uri.empty()) uri = environment_variable("MLFLOW_TRACKING_URI");
  const std::optional<Login> login = take_login(uri);
  // The address is not shown, since it may hold a password.
  if (!login) {
    fail(
        "MLflowLogger: set tracking_uri or MLFLOW_TRACKING_URI to the http:// or https:// "
        "address of an MLflow server");
  }
  while (uri.ends_with('/')) uri.pop_back();

  if (options.experiment_name.empty()) {
    options.experiment_name = environment_variable("MLFLOW_EXPERIMENT_NAME");
    experiment_id = environment_variable("MLFLOW_EXPERIMENT_ID");
    if (options.experiment_name.empty() && experiment_id.empty())
      options.experiment_name = "fulgur";
  }
  add_context_tags(options.tags);

  choose_credentials(options.token, *login, http);
  choose_certificates(uri.starts_with("https://"), http);
  http.timeout_seconds = request_timeout(http.timeout_seconds);
  const std::string redirects = lower_case(environment_variable("MLFLOW_ALLOW_HTTP_REDIRECTS"));
  http.follows_redirects = redirects.empty() || redirects == "true" || redirects == "1";
  const std::string workspace = trimmed(environment_variable("MLFLOW_WORKSPACE"));
  if (workspace.find_first_of("\r\n") != std::string::npos)
    fail("MLflowLogger: MLFLOW_WORKSPACE has a line break in it; set it to a workspace's name");
  if (!workspace.empty()) http.headers.push_back("X-MLFLOW-WORKSPACE: " + workspace);
  if (flag_variable("MLFLOW_TRACKING_AWS_SIGV4", false) ||
      !environment_variable("MLFLOW_TRACKING_AUTH").empty()) {
    warn(
        "MLflowLogger: MLFLOW_TRACKING_AWS_SIGV4 and MLFLOW_TRACKING_AUTH need Python and are "
        "ignored; use a token, or a user and password");
  }
}

}  // namespace fulgur::detail
