#include "fashion_mnist/fashion_mnist.h"

#include <zlib.h>

#include <numeric>

#include "support/support.h"

namespace {

namespace fs = std::filesystem;
using support::Mentions;
using testing::ElementsAre;

/// An IDX file in which every byte of sample i is i % classes.
std::string idx(const std::vector<int>& shape, int classes = 10) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  for (const int length : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  const int sample_size = std::accumulate(shape.begin() + 1, shape.end(), 1, std::multiplies());
  for (int i = 0; i < shape[0]; ++i) bytes.append(sample_size, static_cast<char>(i % classes));
  return bytes;
}

class FashionMnistFiles : public testing::Test {
 protected:
  FashionMnistFiles() {
    support::write_file(folder() / "train-images-idx3-ubyte", idx({264, 28, 28}));
    support::write_file(folder() / "train-labels-idx1-ubyte", idx({264}));
    support::write_file(test_images(), idx({3, 28, 28}));
    support::write_file(test_labels(), idx({3}));
  }

  fs::path folder() const { return temp_.path(); }
  fs::path test_images() const { return folder() / "t10k-images-idx3-ubyte"; }
  fs::path test_labels() const { return folder() / "t10k-labels-idx1-ubyte"; }

  static fs::path gzip(const fs::path& plain) {
    const std::string bytes = support::read_file(plain);
    fs::path packed = plain.string() + ".gz";
    gzFile file = gzopen(packed.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    fs::remove(plain);
    return packed;
  }

  std::string setup_error() const {
    try {
      FashionMnist(folder()).setup(fulgur::Stage::fit);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "no error";
  }

 private:
  support::TempDir temp_;
};

/// The labels of an epoch, each checked against its image.
std::vector<double> labels_of(const fulgur::DataLoader& loader) {
  std::vector<torch::Tensor> all;
  for (const fulgur::Batch& batch : loader.epoch(0)) {
    auto [images, labels] = batch.tensors<2>();
    EXPECT_THAT(images.sizes(), ElementsAre(labels.size(0), 1, 28, 28));
    EXPECT_TRUE(images.eq(labels.view({-1, 1, 1, 1})).all().item<bool>());
    all.push_back(labels);
  }
  return support::values_of(torch::cat(all));
}

TEST_F(FashionMnistFiles, PlainAndGzippedOnesMakeThreeSplits) {
  gzip(test_images());
  FashionMnist data(folder());
  data.setup(fulgur::Stage::fit);
  EXPECT_EQ(labels_of(data.train_dataloader()).size(), 242);
  const std::vector<double> validation = labels_of(data.val_dataloader()[0]);
  ASSERT_EQ(validation.size(), 22);
  EXPECT_EQ(validation.front(), 242 % 10);
  EXPECT_THAT(labels_of(data.test_dataloader()[0]), ElementsAre(0, 1, 2));
}

TEST_F(FashionMnistFiles, AMissingOneIsNamedWithTheFix) {
  fs::remove(test_labels());
  EXPECT_THAT(setup_error(), Mentions("no t10k-labels-idx1-ubyte", "dataset-fashion-mnist"));
}

TEST_F(FashionMnistFiles, OneOfTheWrongLengthIsRefused) {
  fs::resize_file(test_images(), 5000);
  EXPECT_THAT(setup_error(), Mentions("t10k-images", "too long"));
  for (const int size : {1000, 9}) {
    fs::resize_file(test_images(), size);
    EXPECT_THAT(setup_error(), Mentions("t10k-images", "cut short"));
  }
}

TEST_F(FashionMnistFiles, ACutOrDamagedArchiveIsRefused) {
  const fs::path packed = gzip(test_images());
  std::string bytes = support::read_file(packed);
  support::write_file(packed, bytes.substr(0, bytes.size() - 4));
  EXPECT_THAT(setup_error(), Mentions("t10k-images", "cut short"));
  bytes[bytes.size() - 8] ^= 1;  // The checksum.
  support::write_file(packed, bytes);
  EXPECT_THAT(setup_error(), Mentions("t10k-images", "damaged"));
}

TEST_F(FashionMnistFiles, OtherContentsAreRefused) {
  support::write_file(test_labels(), "<html>Not found</html>");
  EXPECT_THAT(setup_error(), Mentions("t10k-labels", "not an IDX file"));
  support::write_file(test_labels(), idx({3, 28, 28}));
  EXPECT_THAT(setup_error(), Mentions("t10k-labels", "wrong file", "[28, 28]"));
  support::write_file(test_labels(), idx({4}));
  EXPECT_THAT(setup_error(), Mentions("3 images", "4 labels"));
  support::write_file(test_images(), idx({11, 28, 28}));
  support::write_file(test_labels(), idx({11}, 11));
  EXPECT_THAT(setup_error(), Mentions("t10k-labels", "above 9"));
}

}  // namespace
