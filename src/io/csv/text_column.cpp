#include <ATen/ops/tensor.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/csv/characters.h"
#include "io/csv/columns.h"

namespace fulgur::detail::csv {

namespace {

/// One way in which cells of the column are written.
struct Spelling {
  std::string text;
  size_t first_row;
  size_t count = 0;
};

void unify_spellings(const ColumnScan& scan, std::vector<Spelling>& spellings) {
  const auto merit = [](const Spelling& one) {
    return std::pair(one.count, -std::ssize(one.text));
  };
  std::map<std::string, const Spelling*> commonest;
  for (const Spelling& spelling : spellings) {
    const Spelling*& best = commonest[spelling_key(spelling.text)];
    if (best == nullptr || merit(spelling) > merit(*best)) best = &spelling;
  }
  bool told = false;
  for (Spelling& spelling : spellings) {
    const std::string key = spelling_key(spelling.text);
    const std::string& usual = commonest[key]->text;
    if (usual == spelling.text) continue;
    // Case matters in short codes, such as the genotypes AA and Aa, and in keys with digits.
    const bool kept = text_width(key) < 3 || std::ranges::any_of(key, is_digit);
    if (!std::exchange(told, true)) {
      warn("{}: {} {} {}; {}", describe(scan.place(spelling.first_row)), shown(spelling.text),
           kept ? "is kept apart from" : "is read as", shown(usual),
           kept ? "use one spelling if they mean the same"
                : "to keep such spellings apart, " + set_option("exact_text"));
    }
    if (!kept) spelling.text = usual;
  }
}

}  // namespace

Column text_column(const ColumnScan& scan) {
  const bool verbatim = scan.use == ColumnUse::verbatim;
  std::vector<Spelling> spellings;
  ska::flat_hash_map<std::string_view, int64_t> seen;
  std::vector<int64_t> indices;  // Of each row's spelling. For a missing cell, -1 takes the last.
  for (const size_t row : scan.grid.rows()) {
    const std::string_view cell = scan.cell(row);
    const auto [entry, is_new] = seen.emplace(cell, -1);
    if (is_new && !(verbatim ? cell.empty() : scan.is_missing(row, ColumnKind::text))) {
      entry->second = std::ssize(spellings);
      spellings.push_back({verbatim ? std::string(cell) : tidy(cell), row});
    }
    if (indices.emplace_back(entry->second) >= 0) ++spellings[entry->second].count;
  }
  // More than that are names or prose, not categories.
  if (!verbatim && !scan.grid.options.exact_text && spellings.size() <= 1000)
    unify_spellings(scan, spellings);

  std::ranges::stable_sort(spellings, {}, &Spelling::text);
  std::vector<std::string> categories;
  std::vector<double> category_of(spellings.size() + 1, NAN);
  for (Spelling& spelling : spellings) {
    if (categories.empty() || categories.back() != spelling.text)
      categories.push_back(std::move(spelling.text));
    category_of[indices[spelling.first_row]] = static_cast<double>(categories.size() - 1);
  }
  const torch::Tensor values = at::tensor(category_of).take(at::tensor(indices));
  return {scan.name, ColumnKind::text, values, std::move(categories)};
}

}  // namespace fulgur::detail::csv
