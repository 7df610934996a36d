#include "onnx/operators/converters.h"

namespace fulgur::detail::onnx {

namespace {

Value above(Value x, Value limit) { return node("Greater", {x, limit}); }

Value softplus(Value x, Value beta, Value threshold) {
  const Value scaled = x * beta;
  return where(above(scaled, threshold), x, node("Softplus", {scaled}) / beta);
}

Results convert_softmax(const Operator& op) {
  const Value x = op.operand(0);
  const Value result = node(op.name() == "_log_softmax" ? "LogSoftmax" : "Softmax", {x},
                            {{"axis", op.dim("dim", op.rank())}});
  if (op.name() != "_safe_softmax") return result;
  return where(node("IsNaN", {result}), number(x, 0), result);
}

}  // namespace

void add_activations(Converters& converters) {
  using Op = const Operator&;
  converters.add("relu", [](Op op) -> Results {
    const Value x = op.operand(0);
    return at::isFloatingType(x.type()) ? node("Relu", {x}) : extreme("Max", x, number(x, 0));
  });
  converters.add("leaky_relu", [](Op op) -> Results {
    return node("LeakyRelu", {op.operand(0)}, {{"alpha", op.real("negative_slope")}});
  });
  converters.add("rrelu", [](Op op) -> Results {
    if (op.flag("training")) op.refuse("in training mode");
    return node("LeakyRelu", {op.operand(0)}, {{"alpha", (op.real(1) + op.real(2)) / 2}});
  });
  converters.add("prelu", [](Op op) -> Results {
    const Value slopes = op.rank() > 1 && op.tensor(1).rank() > 0
                             ? unsqueeze(op.operand(1), dims_between(1, op.rank() - 1))
                             : op.operand(1);
    return node("PRelu", {op.operand(0), slopes});
  });
  converters.add("elu", [](Op op) -> Results {
    const Value x = op.operand(0);
    const Value elu = node("Elu", {x * op.operand("input_scale")}, {{"alpha", op.real("alpha")}});
    const bool is_plain = op.real("input_scale") == 1;
    return (is_plain ? elu : where(above(x, number(x, 0)), x, elu)) * op.operand("scale");
  });
  converters.add("celu", [](Op op) -> Results {
    return node("Celu", {op.operand(0)}, {{"alpha", op.real("alpha")}});
  });
  converters.add("gelu", [](Op op) -> Results {
    return node("Gelu", {op.operand(0)}, {{"approximate", op.text("approximate")}});
  });
  converters.add("silu",
                 [](Op op) -> Results { return op.operand(0) * node("Sigmoid", {op.operand(0)}); });
  converters.add("mish", [](Op op) -> Results {
    return op.operand(0) * node("Tanh", {node("Softplus", {op.operand(0)})});
  });
  converters.add("hardsigmoid hardswish", [](Op op) -> Results {
    const Value gate = node("HardSigmoid", {op.operand(0)}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
    return op.name() == "hardswish" ? op.operand(0) * gate : gate;
  });
  converters.add("hardtanh", [](Op op) -> Results {
    if (op.type() == at::kLong) {
      return extreme("Min", extreme("Max", op.operand(0), op.operand(1)), op.operand(2));
    }
    return node("Clip", {op.operand(0), op.operand(1), op.operand(2)});
  });
  converters.add("softplus", [](Op op) -> Results {
    return softplus(op.operand(0), op.operand("beta"), op.operand("threshold"));
  });
  converters.add("log_sigmoid", [](Op op) -> Results {
    return node("Neg", {node("Softplus", {node("Neg", {op.operand(0)})})});
  });
  converters.add("threshold", [](Op op) -> Results {
    return where(node("LessOrEqual", {op.operand(0), op.operand(1)}), op.operand(2), op.operand(0));
  });
  converters.add("hardshrink softshrink", [](Op op) -> Results {
    const double bias = op.name() == "softshrink" ? op.real(1) : 0;
    return node("Shrink", {op.operand(0)}, {{"bias", bias}, {"lambd", op.real(1)}});
  });
  converters.add("glu", [](Op op) -> Results {
    const Values halves =
        op.graph().add({.op = "Split",
                        .inputs = {op.operand(0)},
                        .outputs = {},
                        .attributes = {{"axis", op.dim("dim", op.rank())}, {"num_outputs", 2}}},
                       {op.type(), op.type()});
    return halves[0] * node("Sigmoid", {halves[1]});
  });
  converters.add("_softmax _log_softmax _safe_softmax", convert_softmax);
  converters.add("native_dropout", [](Op op) -> Results {
    if (op.real("p") > 0 && (!op.has("train") || op.flag("train"))) op.refuse("in training mode");
    return op.operand(0);
  });
}

}  // namespace fulgur::detail::onnx
