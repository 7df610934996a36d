#include <fulgur/io.h>

#include "io/sample_images.h"
#include "support/child.h"

namespace {

namespace fs = std::filesystem;
using namespace support;

/// Noisy stripes in files of mixed sizes and formats. A flip would change the slanted ones' class.
void draw_stripes(const fs::path& root, int per_class) {
  const std::map<std::string, int> slopes = {
      {"falling", -1}, {"größer, rising", 1}, {"upright", 0}};
  for (const auto& [name, slope] : slopes) {
    fs::create_directories(root / name);
    for (int i = 0; i < per_class; ++i) {
      const int64_t height = 30 + (3 * i), width = 50 - i;
      const auto phase = torch::arange(width) + (slope * torch::arange(height).unsqueeze(1));
      const auto wave = torch::sin((phase * 0.4) + (torch::rand(1) * 6));
      const auto noise = torch::rand({i % 3 == 0 ? 1 : 3, height, width});
      const auto image = (100 + (60 * wave) + (60 * noise)).to(torch::kByte);
      write_file(root / name / std::format("{}.{}", i, i % 2 == 0 ? "png" : "JPG"),
                 i % 2 == 0 ? sample_files::png(image) : sample_files::jpeg(image));
    }
  }
}

TEST(ImagesExample, LearnsAFolderRepeatablyAndNamesNewImages) {
  const TempDir temp;
  const fs::path known = temp.path() / "known", fresh = temp.path() / "fresh";
  torch::manual_seed(0);
  draw_stripes(known, 10);
  draw_stripes(fresh, 3);
  const auto run = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), {"--default_root_dir", temp.path(), "--json"});
    return Child("../examples/images", arguments, {"OMP_NUM_THREADS=1"}).wait();
  };

  const std::vector<std::string> fit = {"fit",    "--data", known,          "--size", "16",
                                        "--seed", "3",      "--max_epochs", "3"};
  const Ended trained = run(fit);
  ASSERT_EQ(trained.exit_code, 0) << trained.err;
  EXPECT_THAT(trained.out, testing::ContainsRegex("\"val_accuracy\": ?1"));
  EXPECT_THAT(trained.err, testing::Not(testing::ContainsRegex("[Ww]arning")));
  EXPECT_EQ(run(fit).out, trained.out);
  EXPECT_THAT(read_file(temp.path() / "fulgur_logs/version_0/hparams.yaml"), Mentions("lr: 0.002"));

  const Ended validated = run({"validate"});
  EXPECT_THAT(validated.err, Mentions("30 images of 3 classes, 6 of them for validation"));
  EXPECT_THAT(validated.out, testing::ContainsRegex("\"val_accuracy\": ?1"));

  const fs::path output = temp.path() / "out.csv";
  const Ended predicted =
      run({"predict", "--data", fresh, "--ckpt_path", "best", "--output", output});
  ASSERT_EQ(predicted.exit_code, 0) << predicted.err;
  const fulgur::Table table = fulgur::read_csv(output);
  ASSERT_EQ(table.num_rows(), 9);
  for (int64_t row = 0; row < table.num_rows(); ++row) {
    EXPECT_EQ(table["prediction"].text(row),
              fs::path(table["file"].text(row)).parent_path().filename());
  }

  // Labels must be the checkpoint's, though the first class is missing here.
  fs::remove_all(fresh / "falling");
  EXPECT_THAT(run({"test", "--data", fresh}).out, testing::ContainsRegex("\"test_accuracy\": ?1"));

  fs::resize_file(known / "upright/1.JPG", 700);
  write_file(known / "falling/page.png", "<html>");
  const Ended refused = run(fit);
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.err, Mentions("upright/1.JPG", "cut short", "page.png", "--skip_unreadable"));
  EXPECT_THAT(run({"predict", "--data", known, "--output", output}).err, Mentions("2 of 31 files"));
  const Ended skipped =
      run({"fit", "--data", known, "--size", "8", "--max_epochs", "1", "--skip_unreadable"});
  EXPECT_EQ(skipped.exit_code, 0);
  EXPECT_THAT(skipped.err, Mentions("left out 2 unreadable files", "29 images"));
}

}  // namespace
