#include <fulgur/io.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "io/sample_files.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace sample_files;
using namespace support;
using testing::ElementsAre;

class Arrays : public testing::Test {
 protected:
  std::filesystem::path file(const std::string& bytes) {
    auto path = temp_.path() / ("array" + std::to_string(files_++));
    write_file(path, bytes);
    return path;
  }
  std::string npy_error(const std::string& bytes) {
    return error_of([&] { read_npy(file(bytes)); });
  }

  static std::string bytes_of(const torch::Tensor& tensor, bool big_endian = false) {
    const torch::Tensor dense = tensor.contiguous();
    std::string bytes(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
    const int64_t width = dense.element_size() / (dense.is_complex() ? 2 : 1);
    for (auto at = bytes.begin(); big_endian && at != bytes.end(); at += width) {
      std::reverse(at, at + width);
    }
    return bytes;
  }

  static void expect_same(const torch::Tensor& read, const torch::Tensor& saved) {
    EXPECT_EQ(read.scalar_type(), saved.scalar_type());
    EXPECT_EQ(read.sizes(), saved.sizes());
    EXPECT_TRUE(bytes_of(read) == bytes_of(saved)) << saved.scalar_type();
  }

  static bool is_mapped(const std::filesystem::path& path) {
    std::ostringstream mappings;
    mappings << std::ifstream("/proc/self/maps").rdbuf();
    return mappings.str().find(path.string() + '\n') != std::string::npos;
  }

  const torch::Tensor grid = torch::arange(6).view({2, 3}) * 20;
  const torch::Tensor large = torch::arange(300'000, torch::kFloat).view({-1, 3});
  const std::string large_npy = npy("'<f4'", "(100000, 3)", bytes_of(large));

 private:
  TempDir temp_;
  int files_ = 0;
};

TEST_F(Arrays, IdxHasSixTypesPlainOrGzipped) {
  const std::map<char, at::ScalarType> types = {{8, at::kByte},   {9, at::kChar},
                                                {11, at::kShort}, {12, at::kInt},
                                                {13, at::kFloat}, {14, at::kDouble}};
  for (const auto& [code, type] : types) {
    const torch::Tensor saved = (grid - 30).to(type);
    const std::string bytes = idx(code, {2, 3}, bytes_of(saved, true));
    expect_same(read_idx(file(bytes)), saved);
    expect_same(read_idx(file(deflated(bytes, Wrapping::gzip))), saved);
  }
  EXPECT_THAT(read_idx(file(idx(8, {0, 28}, ""))).sizes(), ElementsAre(0, 28));
}

TEST_F(Arrays, ABadIdxFileIsNamedWithItsFault) {
  const auto error = [&](const std::string& bytes) {
    return error_of([&] { read_idx(file(bytes)); });
  };
  EXPECT_THAT(error(""), Mentions("read_idx", "array0", "empty"));
  EXPECT_THAT(error("<html>"), Mentions("not an IDX file", "<htm"));
  EXPECT_THAT(error(idx(10, {1}, "a")), Mentions("not an IDX file"));
  EXPECT_THAT(error(idx(8, {2}, "a")), Mentions("cut short"));
  EXPECT_THAT(error(idx(8, {2}, "abcd")), Mentions("too long by 2 bytes"));
  EXPECT_THAT(error(idx(8, {~0U, ~0U, 0}, "")), Mentions("no array has the shape"));
  std::string packed = deflated(idx(8, {2}, "ab"), Wrapping::gzip);
  EXPECT_THAT(error(packed.substr(0, packed.size() - 1)), Mentions("cut short"));
  packed[packed.size() - 8] ^= 1;  // The checksum.
  EXPECT_THAT(error(packed), Mentions("damaged"));
  EXPECT_THAT(error_of([] { read_idx("absent"); }), Mentions("absent", "No such file"));
}

TEST_F(Arrays, NpyHasEveryTypeInBothByteOrdersAndLayouts) {
  const std::map<std::string, at::ScalarType> types = {
      {"b1", at::kBool},   {"i1", at::kChar},          {"i2", at::kShort},
      {"i4", at::kInt},    {"i8", at::kLong},          {"u1", at::kByte},
      {"u2", at::kUInt16}, {"u4", at::kUInt32},        {"u8", at::kUInt64},
      {"f2", at::kHalf},   {"c8", at::kComplexFloat},  {"f4", at::kFloat},
      {"f8", at::kDouble}, {"c16", at::kComplexDouble}};
  for (const auto& [code, type] : types) {
    const torch::Tensor saved = grid.to(type);
    expect_same(read_npy(file(npy("'<" + code + "'", "(2, 3)", bytes_of(saved)))), saved);
    const std::string turned = npy("'>" + code + "'", "(2, 3)", bytes_of(saved.t(), true), true);
    expect_same(read_npy(file(turned)), saved);
  }
}

TEST_F(Arrays, NpyHasThreeVersionsScalarsAndEmptyArrays) {
  for (const char version : {'\1', '\2', '\3'}) {
    expect_same(read_npy(file(npy("\"<i8\"", "(2L,3L)", bytes_of(grid), false, version))), grid);
  }
  expect_same(read_npy(file(npy("'<i8'", "()", bytes_of(grid[1][1])))), grid[1][1]);
  expect_same(read_npy(file(npy("'<i8'", "(0, 3)", "")), {.max_copy_bytes = 0}), grid.slice(0, 2));
}

TEST_F(Arrays, WhatNoTensorCanHoldIsExplained) {
  EXPECT_THAT(npy_error(npy("'|O'", "(2,)", "pickle")), Mentions("array0", "Python objects"));
  EXPECT_THAT(npy_error(npy("'<U3'", "(0,)", "")), Mentions("text", "numpy.unique"));
  EXPECT_THAT(npy_error(npy("'<M8[D]'", "(0,)", "")), Mentions("dates"));
  EXPECT_THAT(npy_error(npy("'<f16'", "(0,)", "")), Mentions("<f16", "float64"));
  EXPECT_THAT(npy_error(npy("[('a', '<i4')]", "(0,)", "")), Mentions("structured"));
}

TEST_F(Arrays, ABadNpyFileIsNamedWithItsFault) {
  const std::string good = npy("'|u1'", "(2,)", "ab");
  for (size_t size = 6; size < good.size(); ++size) {
    EXPECT_THAT(npy_error(good.substr(0, size)), Mentions("cut short"));
  }
  EXPECT_THAT(npy_error(large_npy.substr(0, large_npy.size() - 1)), Mentions("cut short"));
  EXPECT_THAT(npy_error(good + good), Mentions("after its array", "savez"));
  EXPECT_THAT(npy_error("1,2,3"), Mentions("not a .npy file", "1,2,3"));
  EXPECT_THAT(npy_error(zip({{"x.npy", good}})), Mentions("use read_npz"));
  EXPECT_THAT(npy_error(npy("'|u1'", "(2,)", "ab", false, 4)), Mentions("format 4.0"));
  EXPECT_THAT(npy_error(npy("'|u1'", "(2 1)", "ab")), Mentions("damaged", "lacks )"));
  EXPECT_THAT(npy_error(npy("'|u1'", "(-2,)", "ab")), Mentions("shape [-2]"));
  EXPECT_THAT(error_of([] { read_npy("."); }), Mentions("read_npy", "not a regular file"));
}

TEST_F(Arrays, AMappedTensorCanBeWrittenAndTheFileStays) {
  const auto path = file(large_npy);
  torch::Tensor mapped = read_npy(path);
  EXPECT_TRUE(is_mapped(path));
  expect_same(mapped.add_(1), large + 1);
  mapped.reset();
  EXPECT_FALSE(is_mapped(path));
  EXPECT_TRUE(read_file(path) == large_npy);

  const torch::Tensor copied = read_npy(path, {.mmap = false});
  write_file(path, "");
  expect_same(copied, large);
}

TEST_F(Arrays, AFileLargerThanMemoryGivesBatches) {
  if (read_file("/proc/sys/vm/overcommit_memory").starts_with('2')) GTEST_SKIP();
  struct sysinfo machine{};
  sysinfo(&machine);
  const auto rows = static_cast<int64_t>((machine.totalram + machine.totalswap) / 16);
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  for (const bool fortran_order : {false, true}) {
    // Twice the memory, and all but the last element is a hole.
    const auto path = file(npy("'<f4'", "(" + std::to_string(rows) + ", 8)", "", fortran_order));
    std::filesystem::resize_file(path, std::filesystem::file_size(path) + (rows * 8 * 4) - 4);
    std::ofstream(path, std::ios::app) << bytes_of(torch::full(1, 7.0F));

    const auto before = peak_kib();
    const DataLoader loader(Subset(TensorDataset({read_npy(path)}), {rows - 2, rows - 1}),
                            {.batch_size = 2});
    const Batch batch = *loader.epoch(0);
    EXPECT_THAT(values_of(batch[0].tensor().sum(1)), ElementsAre(0, 7));
    EXPECT_LT(peak_kib() - before, 1'000'000);
  }
}

TEST_F(Arrays, NpzIsADictionaryStoredOrDeflated) {
  for (const bool compress : {false, true}) {
    const auto path = file(zip({{"y.npy", npy("'<i8'", "(2, 3)", bytes_of(grid))},
                                {"__MACOSX/._y.npy", "litter"},
                                {"x.npy", large_npy}},
                               compress));
    for (const NumpyOptions options : {NumpyOptions(), NumpyOptions{.max_copy_bytes = 10}}) {
      const Tree arrays = read_npz(path, options);
      EXPECT_THAT(arrays.keys(), ElementsAre("y", "x"));
      expect_same(arrays["y"].tensor().add_(1), grid + 1);
      expect_same(arrays["x"].tensor(), large);
    }
  }
  EXPECT_TRUE(read_npz(file(zip({}))).empty());
}

TEST_F(Arrays, AMemberIsMappedOnlyIfItIsAligned) {
  // 30 bytes, the name and 20 more come before the member.
  for (const std::string name : {"xx", "x"}) {
    const auto path = file(zip({{name + ".npy", large_npy}}));
    const torch::Tensor read = read_npz(path, name);
    EXPECT_EQ(is_mapped(path), name == "xx");
    EXPECT_EQ(reinterpret_cast<uintptr_t>(read.const_data_ptr()) % sizeof(float), 0);
    expect_same(read, large);
  }
}

TEST_F(Arrays, ABadNpzFileIsNamedWithItsFault) {
  const std::string numbers = npy("'|u1'", "(4,)", "abcd");
  std::string bytes = zip({{"x.npy", numbers}, {"names.npy", npy("'<U1'", "(0,)", "")}});
  const auto path = file(bytes);
  EXPECT_THAT(error_of([&] { read_npz(path); }), Mentions("\"names\" in", "text", "by name"));
  EXPECT_EQ(bytes_of(read_npz(path, "x")), "abcd");
  EXPECT_THAT(error_of([&] { read_npz(path, "y"); }), Mentions("no array \"y\"", "x, names"));
  EXPECT_THAT(error_of([&] { read_npz(file(bytes.substr(0, 200))); }), Mentions("cut short"));
  EXPECT_THAT(error_of([&] { read_npz(file(numbers)); }), Mentions("use read_npy"));
  bytes[bytes.find("abcd")] ^= 1;
  EXPECT_THAT(error_of([&] { read_npz(file(bytes), "x"); }), Mentions("\"x\" in", "damaged"));
}

TEST_F(Arrays, WhatThePredictionWriterWritesReadsBack) {
  struct Echo final : Module {
    Output predict_step(const Batch& batch, Step& /*step*/) override { return batch; }
  } model;
  const TempDir folder;
  const Tree columns =
      dict({{"grid", grid}, {"half", grid.to(at::kHalf)}, {"flag", grid.sum(1) > 99}});
  Trainer trainer(quiet());
  trainer.add_callback(PredictionWriter({.dirpath = folder.path()}));
  trainer.predict(model, DataLoader(TensorDataset(columns)));
  for (const std::string& key : columns.keys()) {
    expect_same(read_npy(folder.path() / ("predictions." + key + ".npy")), columns[key].tensor());
  }
}

}  // namespace
