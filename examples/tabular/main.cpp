// Learns one column of a CSV file from the others, and predicts it for new rows.
//
//   ./run tabular fit --data table.csv --target species
//   ./run tabular predict --data new.csv --ckpt_path best --output out.csv
#include <fulgur/cli.h>
#include <fulgur/fulgur.h>
#include <fulgur/io.h>

#include "data.h"
#include "flags.h"
#include "model.h"
#include "results.h"

using fulgur::Stage;

/// Splits the table, and fits the preprocessing to the training rows. Returns hyperparameters.
fulgur::State start(const Flags& flags, uint64_t seed, Data& data) {
  const fulgur::Table table = fulgur::read_csv(flags.data, flags.csv);
  const fulgur::Column target = table[flags.target];
  const bool classify =
      flags.task == "auto" ? target.is_categorical() : flags.task == "classification";
  const fulgur::Table rows = labelled(table, target.name());
  auto [train, val] = hold_out(rows, target.name(), classify, seed);
  data.train = rows.rows(train);
  data.rest = rows.rows(val);
  // In the file's order, the encoder can recognise a column that counts the rows.
  std::ranges::sort(train);
  data.encoder = fulgur::TableEncoder(
      rows.rows(train),
      {.classify = classify, .keep_columns = flags.keep_columns, .target = target.name()});

  const size_t inputs = data.encoder.feature_names().size();
  const size_t classes = data.encoder.classes().size();
  say("Predicting \"{}\" as {}, from {} feature{} in {} rows, with {} held out", target.name(),
      classify ? std::format("one of {} classes", classes) : "an amount", inputs,
      inputs == 1 ? "" : "s", data.train.num_rows(), data.rest.num_rows());
  const bool whole = target.kind() == fulgur::ColumnKind::number &&
                     target.values().frac().abs().nansum().item<double>() == 0;
  if (whole && flags.task == "auto")
    say("The target is whole numbers, which could be classes or amounts; pass --task {} to switch",
        classify ? "regression" : "classification");

  fulgur::State encoder;
  data.encoder.save_state(encoder);
  return {{"classes", classes},     {"encoder", encoder}, {"file", fingerprint(flags.data)},
          {"hidden", flags.hidden}, {"inputs", inputs},   {"lr", flags.lr},
          {"split_seed", seed}};
}

/// Reads the rows to predict, with the columns that identify them.
void read_unlabelled(Flags flags, Data& data) {
  const auto names = flags.id_columns.empty() ? data.encoder.id_columns() : flags.id_columns;
  flags.csv.skip_columns = {data.encoder.target()};
  data.rest = data.encoder.read_csv(flags.data, flags.csv, names);
  for (const std::string& name : names) {
    if (data.rest.contains(name)) {
      data.ids.push_back(data.rest[name]);
    } else if (!flags.id_columns.empty()) {
      throw fulgur::UsageError(
          std::format("--id_columns: {} has no column \"{}\"", flags.data.string(), name));
    }
  }
}

/// Reads a table with the preprocessing of a checkpoint.
void carry_on(const Flags& flags, Stage stage, const fulgur::State& hparams, Data& data) {
  data.encoder.load_state(hparams.get<fulgur::State>("encoder"));
  const std::string target = data.encoder.target();
  const bool same_file = fingerprint(flags.data) == hparams.get<uint64_t>("file");

  if (stage == Stage::predict) return read_unlabelled(flags, data);

  data.rest = data.encoder.read_csv(flags.data, flags.csv);
  if (!data.rest.contains(target))
    throw fulgur::Error(std::format("{} lacks the target, \"{}\"", flags.data.string(), target));
  if (stage == Stage::fit && !flags.target.empty() && !data.rest.contains(flags.target))
    throw fulgur::UsageError(std::format("--target: the checkpoint's is \"{}\"", target));
  data.rest = labelled(data.rest, target);
  if (stage == Stage::fit || (stage == Stage::validate && same_file)) {
    const auto [train, val] = hold_out(data.rest, target, !data.encoder.classes().empty(),
                                       hparams.get<uint64_t>("split_seed"));
    data.train = data.rest.rows(train);
    data.rest = data.rest.rows(val);
    say("Validating on the {} rows that fit holds out", data.rest.num_rows());
  } else {
    say("Evaluating all {} rows{}", data.rest.num_rows(),
        same_file ? ", including the training rows" : "");
  }
}

int main(int argc, char** argv) {
  Flags flags;
  const fulgur::CliOptions options{
      .description = "Learns one column of a CSV file from the others, and predicts it.",
      .flags = flags.list(),
      .trainer = {.enable_model_summary = false, .gradient_clip_val = 5, .max_epochs = 200}};

  return fulgur::run_cli(argc, argv, options, [&](fulgur::Command& command) {
    if (flags.output.empty()) flags.output = "predictions.csv";
    std::error_code absent;
    if (command.stage() == Stage::predict && equivalent(flags.data, flags.output, absent))
      throw fulgur::UsageError("--output would replace the --data file; name another");

    Data data;
    data.batch_size = flags.batch_size;
    const bool fresh = command.checkpoint().empty();
    const fulgur::State hparams = fresh ? start(flags, command.seed(), data)
                                        : fulgur::read_hyperparameters(command.checkpoint());
    if (!fresh) carry_on(flags, command.stage(), hparams, data);
    Model model(hparams);

    command.trainer().add_callback(fulgur::ModelCheckpoint({.monitor = "val_loss"}));
    command.trainer().add_callback(
        fulgur::EarlyStopping({.min_delta = 1e-4, .monitor = "val_loss", .patience = 15}));
    command.run(model, data, [&](const std::vector<fulgur::Output>& batches) {
      const torch::Tensor outputs = torch::cat(fulgur::list(batches).leaves()).cpu();
      fulgur::write_csv(flags.output, prediction_table(data, outputs));
      say("Wrote {} predictions to {}", outputs.size(0), flags.output.string());
    });
    if (command.stage() != Stage::predict)
      say_baseline(data, command.stage() == Stage::test ? "test" : "val");
  });
}
