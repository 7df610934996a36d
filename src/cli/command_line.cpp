#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <string>
#include <utility>

#include "core/text.h"

namespace fulgur::detail {

namespace {

CLI::Option* declare(CLI::App& parser, const Setting& setting) {
  std::string names = "--" + setting.name;
  if (!setting.alias.empty() && setting.alias != setting.name) names += ",--" + setting.alias;
  if (setting.kind == Setting::Kind::action) return parser.add_flag(names);
  // CLI11 only gathers the words, since a config's are to be read by the same rules.
  CLI::Option* option = parser.add_option(names)->take_all();
  if (setting.shape == FlagShape::list && !setting.repeats) {
    option->allow_extra_args();
  } else if (setting.kind == Setting::Kind::boolean) {
    option->expected(0, 1)->default_str("true");
  }
  return option;
}

bool is_like_a_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && word.find_first_of("0123456789.") != 1;
}

[[noreturn]] void reject_flag(const std::string& word, const Settings& settings) {
  const std::string flag = word.substr(0, word.find('='));
  std::string_view name = flag;
  name.remove_prefix(std::min(name.find_first_not_of('-'), name.size()));
  if (name.starts_with("trainer.")) name.remove_prefix(name.find('.') + 1);
  fail_usage("there is no flag {}{}", flag, did_you_mean(name, names_of(settings), "--"));
}

Words words_for(const Setting& setting, const Words& typed, const Settings& settings) {
  for (const std::string& word : typed) {
    if (word.starts_with("--") && find_setting(settings, word.substr(2, word.find('=') - 2)))
      fail_usage("--{}: needs a value, but {} follows it", setting.name, word);
  }
  if (setting.shape != FlagShape::list) {
    if (setting.shape == FlagShape::optional && typed.back() == "null") return {};
    return {typed.back()};
  }
  if (setting.kind == Setting::Kind::path && typed != Words{""}) return typed;
  Words items;
  for (const std::string& word : typed) {
    for (std::string& item : split_at_commas(word)) {
      // As in a list that is written for Python: "['a', 'b']".
      if (item.size() > 1 && item.find_first_of("'\"") == 0 && item.back() == item.front())
        item = item.substr(1, item.size() - 2);
      items.push_back(item);
    }
  }
  return items;
}

/// CLI11 would pass over `--name=` and a list's `[]`, and take the next argument for the value.
Words with_empty_values_apart(const Words& arguments, const Settings& settings) {
  Words words;
  for (const std::string& word : arguments) {
    const size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    if (equals != std::string::npos &&
        (equals + 1 == word.size() || word.substr(equals) == "=[]")) {
      words.insert(words.end(), {word.substr(0, equals), word.substr(equals + 1)});
    } else {
      words.push_back(word);
    }
  }
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] != "[]" || !words[i - 1].starts_with("--")) continue;
    const Setting* setting = find_setting(settings, words[i - 1].substr(2));
    if (setting && setting->shape == FlagShape::list) words[i].clear();
  }
  return words;
}

}  // namespace

bool CommandLine::has(std::string_view name) const {
  return std::ranges::any_of(flags,
                             [&](const GivenValue& flag) { return flag.setting->name == name; });
}

Words CommandLine::words(std::string_view name) const {
  for (const GivenValue& flag : flags) {
    if (flag.setting->name == name) return flag.words;
  }
  return {};
}

CommandLine split_command_line(const Words& arguments, const Settings& settings) {
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras();
  std::vector<CLI::Option*> options;
  for (const Setting& setting : settings) options.push_back(declare(parser, setting));
  try {
    Words reversed = with_empty_values_apart(arguments, settings);
    std::ranges::reverse(reversed);
    parser.parse(reversed);
  } catch (const CLI::ArgumentMismatch&) {
    fail_usage("{}: needs a value", arguments.back());
  } catch (const CLI::ParseError& error) {
    fail_usage("{}", error.what());
  }

  CommandLine line;
  bool flags_ended = false;
  for (const std::string& word : parser.remaining()) {
    if (word == "--" && !std::exchange(flags_ended, true)) continue;
    if (!flags_ended && is_like_a_flag(word)) reject_flag(word, settings);
    line.positionals.push_back(word);
  }
  for (size_t i = 0; i < settings.size(); ++i) {
    const Setting& setting = settings[i];
    const Words& typed = options[i]->results();
    if (typed.empty()) continue;
    try {
      if (setting.kind == Setting::Kind::action && !parse_bool(typed.back())) continue;
    } catch (const UsageError& error) {
      fail_usage("--{}: {}", setting.name, error.what());
    }
    line.flags.push_back({.setting = &setting,
                          .words = words_for(setting, typed, settings),
                          .where = "--" + setting.name});
  }
  return line;
}

bool asks_for_help(const Words& arguments) {
  return (!arguments.empty() && arguments[0] == "help") ||
         std::ranges::any_of(arguments, is_help_flag);
}

size_t parse_subcommand(const Words& positionals, const Words& subcommands) {
  if (positionals.empty()) fail_usage("name a subcommand: {}", join_names(subcommands));
  const std::string& word = positionals.front();
  const auto found = std::ranges::find(subcommands, word);
  if (found != subcommands.end()) return found - subcommands.begin();
  // What other frameworks call them.
  std::string meant = word;
  if (word == "train") meant = "fit";
  if (word == "eval" || word == "evaluate") meant = "validate";
  fail_usage("there is no subcommand \"{}\", only {}{}", word, join_names(subcommands),
             did_you_mean(meant, subcommands));
}

}  // namespace fulgur::detail
