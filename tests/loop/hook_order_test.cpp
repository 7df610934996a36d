#include "support/models.h"
#include "support/support.h"

namespace {

using namespace fulgur;
using namespace support;
using testing::ElementsAre;

using Trace = std::vector<std::string>;

#define TRACE(hook, Event) \
  void hook(std::type_identity_t<Event>& event) override { note(#hook, event); }
#define TRACE_LOOP(loop)                       \
  TRACE(on_##loop##_start, Context)            \
  TRACE(on_##loop##_epoch_start, Context)      \
  TRACE(on_##loop##_batch_start, BatchContext) \
  TRACE(on_##loop##_batch_end, BatchEnd)       \
  TRACE(on_##loop##_epoch_end, EpochEnd)       \
  TRACE(on_##loop##_end, Context)

template <class Base>
struct Traced : Base {
  Traced(Trace& shared, std::string who) : trace(shared), prefix(std::move(who)) {}
  void note(const std::string& hook, const Context& context) {
    trace.push_back(fmt::format("{}{} epoch={} step={}", prefix, hook, context.current_epoch(),
                                context.global_step()));
  }
  TRACE(setup, Context)
  TRACE(teardown, Context)
  TRACE(on_exception, Failure)
  TRACE(on_metrics, MetricsReady)
  TRACE(on_fit_start, Context)
  TRACE(on_fit_end, Context)
  TRACE(on_sanity_check_start, Context)
  TRACE(on_sanity_check_end, Context)
  TRACE(on_before_zero_grad, OptimizerStep)
  TRACE(on_before_backward, Backward)
  TRACE(on_after_backward, Backward)
  TRACE(on_before_optimizer_step, OptimizerStep)
  TRACE_LOOP(train)
  TRACE_LOOP(validation)
  TRACE_LOOP(test)
  TRACE_LOOP(predict)
  Trace& trace;
  std::string prefix;
};

struct TracedLogger final : Logger {
  explicit TracedLogger(Trace& shared) : trace(shared) {}
  void on_run_start(Context& /*context*/) override { trace.emplace_back("logger: on_run_start"); }
  void log_metrics(LogRow& row) override {
    trace.push_back(
        fmt::format("logger: {} at step {}", fmt::join(row.values().keys(), ", "), row.step()));
  }
  void on_run_end(Context& /*context*/) override { trace.emplace_back("logger: on_run_end"); }
  Trace& trace;
};

struct TracedData final : DataModule {
  explicit TracedData(Trace& shared) : trace(shared) {}
  void prepare_data() override { trace.emplace_back("data: prepare_data"); }
  void setup(Stage /*stage*/) override { trace.emplace_back("data: setup"); }
  void teardown(Stage /*stage*/) override { trace.emplace_back("data: teardown"); }
  DataLoader train_dataloader() override { return regression_loader(2, {}); }
  Loaders val_dataloader() override { return regression_loader(1, {}); }
  Loaders test_dataloader() override { return regression_loader(1, {}); }
  DataLoader predict_dataloader() override { return regression_loader(1, {}); }
  Trace& trace;
};

TEST(HookOrder, IsTheGoldenTrace) {
  Trace trace;
  Traced<Model> model(trace, "");
  const auto traced = [&](const std::string& name, auto function) {
    return [&trace, name, function]<class... Args>(Args&&... arguments) {
      trace.push_back(name);
      return function(std::forward<Args>(arguments)...);
    };
  };
  model.configure = traced("configure_optimizers", model.configure);
  model.training = traced("  step", model.training);
  model.evaluation = traced("  step", model.evaluation);
  model.step_end = traced("  step_end", model.step_end);
  TracedData data(trace);
  Trainer trainer(quiet({.accumulate_grad_batches = 2, .log_every_n_steps = 1, .max_epochs = 1}));
  trainer.add_logger(TracedLogger(trace));

  trace.emplace_back("# fit: two batches in one window, and one validation batch");
  trainer.fit(model, data);
  trace.emplace_back("# test");
  trainer.test(model, data);
  trace.emplace_back("# predict");
  trainer.predict(model, data);
  EXPECT_EQ(fmt::format("{}\n", fmt::join(trace, "\n")), read_file("hook_order.txt"));
}

TEST(HookOrder, IsTheModuleAndThenCallbacksAsAdded) {
  Trace trace;
  Traced<Model> model(trace, "m ");
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.add_callback(Traced<Callback>(trace, "a "));
  trainer.add_callback(std::make_shared<Traced<Callback>>(trace, "b "));
  trainer.fit(model, regression_loader(1, {}), regression_loader(1, {}));
  ASSERT_GT(trace.size(), 60);
  for (size_t i = 0; i < trace.size(); ++i)
    EXPECT_EQ(trace[i], "mab"[i % 3] + trace[i / 3 * 3].substr(1));
}

TEST(HookOrder, AnExceptionIsShownAndThenGoesOnUnchanged) {
  struct Clumsy final : Callback {
    void on_exception(Failure& failure) override {
      EXPECT_THROW(std::rethrow_exception(failure.exception()), std::domain_error);
      throw std::runtime_error("clumsy");
    }
  };
  Trace trace;
  Traced<Model> model(trace, "");
  model.evaluation = [](const Batch&, Step&) -> Output { throw std::domain_error("mine"); };
  TracedData data(trace);
  const Messages messages;
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.add_callback(Clumsy());
  trainer.add_logger(TracedLogger(trace));

  EXPECT_THROW(trainer.fit(model, data), std::domain_error);
  EXPECT_THAT(Trace(trace.end() - 4, trace.end()),
              ElementsAre("on_exception epoch=0 step=0", "logger: on_run_end",
                          "teardown epoch=0 step=0", "data: teardown"));
  EXPECT_THAT(messages.warnings(), Mentions("clumsy"));
  EXPECT_TRUE(model.is_training());
  EXPECT_TRUE(torch::GradMode::is_enabled());
  EXPECT_EQ(trainer.fit(model, regression_loader(2, {})).global_step(), 2);
}

}  // namespace
