// Convolutions over one or two axes, plain or transposed.
#include <ATen/Context.h>

#include <bitset>

#include "kernels/convolution/convolution.h"
#include "kernels/dispatch/table.h"
#include "kernels/elementwise/layout.h"
#include "kernels/producer.h"

namespace fulgur::detail::kernels {

namespace {

/// A tensor of three or four axes as images. A sequence is an image with one row.
class ImageOperand {
 public:
  ImageOperand() = default;
  explicit ImageOperand(const Argument& tensor) : slot_(tensor.slot) {
    const bool has_rows = tensor->dim() == 4;
    sizes_ = {tensor->size(0), tensor->size(1), has_rows ? tensor->size(2) : 1, tensor->size(-1)};
    strides_ = {tensor->stride(0), tensor->stride(1), tensor->stride(-2), tensor->stride(-1)};
    // Any stride serves an axis of size 1, and these make the longest runs of pixels.
    if (sizes_.channel == 1) strides_.channel = 1;
    if (sizes_.column == 1) strides_.column = sizes_.row > 1 ? strides_.row : strides_.image;
  }

  explicit operator bool() const { return slot_ >= 0; }
  const ImageAxes& sizes() const { return sizes_; }
  int slot() const { return slot_; }
  Images<const float> read(void* const* pointers) const { return write(pointers).read_only(); }
  Images<float> write(void* const* pointers) const {
    return {data(pointers, slot_), sizes_, strides_};
  }

 private:
  int slot_ = -1;
  ImageAxes sizes_;
  ImageAxes strides_;
};

/// The arguments that the forward and the backward operator share.
struct ConvolutionCall {
  Convolution convolution;
  bool transposed;
  bool channels_last;
  Dimensions output;
};

/// Whether LibTorch takes it for images whose channels are last. It gives sequences one row.
bool suggests_channels_last(const Argument& tensor) {
  if (tensor->dim() == 4) return tensor->suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  const std::array<int64_t, 4> sizes{tensor->size(0), tensor->size(1), 1, tensor->size(2)};
  const std::array strides{tensor->stride(0), tensor->stride(1), sizes[3] * tensor->stride(2),
                           tensor->stride(2)};
  return c10::is_channels_last_strides_2d(c10::IntArrayRef(sizes), c10::IntArrayRef(strides));
}

/// An option has one value for all axes, or one for each. -1 if not, or if it could overflow.
int64_t option_for_axis(const Argument& option, int64_t axis, int64_t axes) {
  const c10::IntArrayRef values = option.integers;
  if (values.size() != 1 && std::ssize(values) != axes) return -1;
  const int64_t value = values[values.size() == 1 ? 0 : axis];
  return value < (1 << 20) ? value : -1;
}

/// The output's size along an axis, or less than 1 if the call is left to LibTorch.
int64_t convolved_size(const Convolution::Axis& axis, int64_t size, int64_t window, bool transposed,
                       int64_t output_padding) {
  if (axis.stride < 1 || axis.padding < 0 || axis.dilation < 1 || output_padding < 0 ||
      output_padding >= (transposed ? axis.stride : 1)) {
    return 0;
  }
  const int64_t overhang = axis.dilation * (window - 1) - 2 * axis.padding;
  const int64_t output = transposed ? (size - 1) * axis.stride + overhang + output_padding + 1
                                    : divide_up(size - overhang, axis.stride);
  // A window holds even the padding that a stride steps over.
  return axis.stride > 1 && axis.padding > (transposed ? output : size) + 64 ? 0 : output;
}

/// `first` is the position of the strides, which the other options follow.
std::optional<ConvolutionCall> read_convolution(const Call& call, const Argument& input,
                                                const Argument& weight, size_t first) {
  // Without oneDNN, LibTorch may choose a method that lays its results out otherwise.
  if (!input.is(at::kFloat) || !weight.is(at::kFloat) || !at::globalContext().userEnabledMkldnn())
    return std::nullopt;
  const int64_t axes = input->dim() - 2;
  const bool transposed = call[first + 3].integer != 0;
  const int64_t groups = call[first + 5].integer;
  if (axes < 1 || axes > 2 || weight->dim() != input->dim() || groups < 1 ||
      weight->size(0) % groups != 0) {
    return std::nullopt;
  }
  // LibTorch makes a sequence contiguous first, and only then looks at its strides.
  const bool channels_last =
      suggests_channels_last(weight) ||
      ((axes == 2 || input->is_contiguous()) && suggests_channels_last(input));
  if (axes == 1 && channels_last) return std::nullopt;
  const int64_t rows = weight->size(0);
  const int64_t columns = weight->size(1) * groups;
  if (input->size(1) != (transposed ? rows : columns)) return std::nullopt;
  // Narrow groups would leave most of each vector empty.
  const bool is_depthwise = rows == groups && columns == groups;
  if (groups > 1 && !is_depthwise && std::min(rows, columns) <= 16 * groups) return std::nullopt;

  ConvolutionCall read{
      {.groups = groups}, transposed, channels_last, {input->size(0), transposed ? columns : rows}};
  for (int64_t i = 0; i < axes; ++i) {
    const auto option = [&](size_t offset) {
      return option_for_axis(call[first + offset], i, axes);
    };
    const Convolution::Axis axis{option(0), option(1), option(2)};
    const int64_t output =
        convolved_size(axis, input->size(2 + i), weight->size(2 + i), transposed, option(4));
    if (output < 1) return std::nullopt;
    read.output.push_back(output);
    (i == axes - 1 ? read.convolution.columns : read.convolution.rows) = axis;
  }
  // So few pixels do not repay the packing of large weights.
  const int64_t pixels = (transposed ? input->numel() : c10::multiply_integers(read.output)) / rows;
  if (pixels < 16 && weight->numel() > 65'536) return std::nullopt;
  return read;
}

ImageOperand allocate_images(Call& call, c10::IntArrayRef sizes, bool channels_last) {
  if (!channels_last) return ImageOperand(call.allocate(sizes));
  return ImageOperand(call.allocate(sizes, c10::get_channels_last_strides_2d(sizes), at::kFloat));
}

/// Its parts are whole images.
class ConvolutionKernel final : public Producer {
 public:
  ConvolutionKernel(const ConvolutionCall& read, const Call& call, const ImageOperand& output)
      : convolution_(read.convolution),
        transposed_(read.transposed),
        input_(call[0]),
        weight_(call[1]),
        bias_(call[2].slot),
        output_(output) {}

  std::optional<Shape> shape() const override {
    if (!is_fusable_) return std::nullopt;
    return Shape{.rows = output_.sizes().image,
                 .columns = image_size(),
                 .pointers = output_.slot() + 1,
                 .may_repeat = true};
  }

  void produce(void* const* pointers, const double* /*numbers*/,
               c10::function_ref<void(const Tile&)> finish) const override {
    const Images<const float> x = input_.read(pointers);
    const Images<const float> w = weight_.read(pointers);
    const float* bias = data(pointers, bias_);
    const Images<float> y = output_.write(pointers);
    if (transposed_) return convolution_input_gradient(convolution_, x, w, bias, y);
    if (!finish) return convolve(convolution_, x, w, bias, y);
    const auto finish_image = [&](int64_t image) { finish({image, 1, 0, image_size()}); };
    Completion completion(y.sizes.image, y.sizes.row * y.sizes.column, y.sizes.channel,
                          finish_image);
    convolve(convolution_, x, w, bias, y, &completion);
  }

 private:
  int64_t image_size() const {
    const ImageAxes& sizes = output_.sizes();
    return sizes.channel * sizes.row * sizes.column;
  }

  Convolution convolution_;
  bool transposed_;
  ImageOperand input_;
  ImageOperand weight_;
  int bias_;
  ImageOperand output_;
  bool is_fusable_ = !transposed_ && Completion::pays(output_.sizes().image, image_size());
};

void plan_convolution(Call& call) {
  const std::optional<ConvolutionCall> read = read_convolution(call, call[0], call[1], 3);
  const Argument& bias = call[2];
  if (!read || !(bias.is_none() || (bias.is_dense(at::kFloat) && bias->dim() == 1 &&
                                    bias->size(0) == read->output[1]))) {
    return;
  }
  call.use(
      ConvolutionKernel(*read, call, allocate_images(call, read->output, read->channels_last)));
}

void plan_convolution_backward(Call& call) {
  const std::optional<ConvolutionCall> read = read_convolution(call, call[1], call[2], 4);
  if (!read || !call[0].is(at::kFloat) || call[0]->sizes() != c10::IntArrayRef(read->output))
    return;
  const std::bitset<3> wanted(call[10].integer);
  std::array<ImageOperand, 2> gradients;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i]) {
      call.skip_result();
    } else {
      gradients[i] = allocate_images(call, call[1 + i]->sizes(), read->channels_last);
    }
  }
  const int bias = wanted[2] ? call.allocate({read->output[1]}).slot : -1;

  call.use_function(
      [gradients, bias, convolution = read->convolution, transposed = read->transposed,
       output = ImageOperand(call[0]), input = ImageOperand(call[1]),
       weight = ImageOperand(call[2])](void* const* pointers, const double* /*numbers*/) {
        // One transposed copy serves both gradients.
        std::optional<ChannelsLast> copy;
        Images<const float> dy = output.read(pointers);
        const Images<const float> w = weight.read(pointers);
        if (gradients[0] && dy.sizes.channel >= 16 && w.sizes.row * w.sizes.column > 1)
          dy = *copy.emplace(dy);
        if (bias >= 0 && (transposed || !gradients[1])) sum_pixels(dy, data(pointers, bias));
        if (gradients[1]) {
          const Images<const float> x = input.read(pointers);
          convolution_weight_gradient(convolution, transposed ? dy : x, transposed ? x : dy,
                                      gradients[1].write(pointers),
                                      transposed ? nullptr : data(pointers, bias));
        }
        // Last, since the next operator reads it.
        if (gradients[0] && transposed) {
          convolve(convolution, dy, w, nullptr, gradients[0].write(pointers));
        } else if (gradients[0]) {
          convolution_input_gradient(convolution, dy, w, nullptr, gradients[0].write(pointers));
        }
        return true;
      });
}

const Registration convolution_operators([](Table& table) {
  table.replace<ops::convolution>(plan_convolution);
  table.replace<ops::convolution_backward>(plan_convolution_backward);
});

}  // namespace

}  // namespace fulgur::detail::kernels
