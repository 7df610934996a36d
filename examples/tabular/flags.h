#pragma once

#include <fulgur/cli.h>
#include <fulgur/io.h>

/// The program's own settings, with their defaults.
struct Flags {
  std::filesystem::path data, output;
  std::string target, task = "auto";
  std::vector<std::string> keep_columns;
  std::optional<int64_t> batch_size;
  int64_t hidden = 128;
  double lr = 3e-3;
  fulgur::CsvOptions csv;

  std::vector<fulgur::Flag> list() {
    using enum fulgur::Stage;
    return {
        {"data", data, "A CSV file", {.required_for = {fit, test, predict}}},
        {"target", target, "The column to predict", {.required_for = {fit}}},
        {"task",
         task,
         "Whether the target holds classes or amounts",
         {.choices = {"auto", "classification", "regression"}}},
        {"output", output, "Where predict writes; by default predictions.csv"},
        {"lr", lr, "The learning rate to start with", {.min = 0}},
        {"hidden", hidden, "The width of the network", {.min = 1}},
        {"batch_size",
         batch_size,
         "By default a hundredth of the rows, from 16 to 1024",
         {.min = 1}},
        {"skip_columns", csv.skip_columns, "Columns not to learn from"},
        {"keep_columns", keep_columns, "Columns to learn from although they look like identifiers"},
        {"text_columns", csv.text_columns, "Columns to read as categories"},
        {"number_columns", csv.number_columns, "Columns to read as numbers"},
        {"date_columns", csv.date_columns, "Columns to read as dates"},
        {"missing", csv.missing, "Further spellings of a missing cell"},
        {"delimiter", csv.delimiter, "One character, tab or space", {.describes = "data"}},
        {"decimal_mark", csv.decimal_mark, "A point or a comma", {.describes = "data"}},
        {"date_order", csv.date_order, "dmy, mdy or ymd", {.describes = "data"}},
        {"encoding", csv.encoding, "Of the file, such as Windows-1251", {.describes = "data"}},
        {"header_line",
         csv.header_line,
         "The line with the names; 0 for none",
         {.describes = "data", .min = 0}},
        {"footer_rows",
         csv.footer_rows,
         "The rows to drop from the end",
         {.describes = "data", .min = 0}},
        {"skip_lines",
         csv.skip_lines,
         "Lines to leave out, counted from 1",
         {.describes = "data", .min = 1}},
        {"fill_short_rows", csv.fill_short_rows, "Read rows that end early"},
        {"rename_duplicates", csv.rename_duplicates, "Number the columns that share a name"},
        {"exact_text", csv.exact_text, "Keep NA as text, and paris apart from Paris"}};
  }
};
