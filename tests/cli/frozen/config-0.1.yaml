# As release 0.1 saved it, with the paths shortened. Every later release must read it; never edit it.
saved_by: "line"

# This program
data: "/data/slope"
lr: 1.0e-05
width: 3
mishap: ""
output: "/data/a \"b\" é.csv"

# Run
seed: 12345678901234567890
ckpt_path: ""

# Length of the run
max_epochs: 3
max_steps: 9
max_time: 90m
min_epochs: 0
min_steps: 0
limit_train_batches: 3
limit_val_batches: 0.5
limit_test_batches: 1.0
limit_predict_batches: 1.0
check_val_every_n_epoch: 1
val_check_interval: 2

# Optimization
accumulate_grad_batches: 1
gradient_clip_val: 0.5
gradient_clip_algorithm: value
on_non_finite: skip
fused_optimizers: true

# Hardware
accelerator: cpu
devices: 1
precision: bf16-mixed
channels_last: false
distributed_timeout: 30m
handle_signals: true

# Output
default_root_dir: "/data/fr"
enable_checkpointing: true
enable_logging: true
enable_model_summary: true
enable_progress_bar: true
log_every_n_steps: 50

# Checks and debugging
fast_dev_run: "off"
overfit_batches: null
num_sanity_val_steps: 2
profiler: false
verify: "off"
verify_options.batch_dim: null
verify_options.batch_dims: ["0=0", "1=null"]
verify_options.frozen: ["a", "b"]
verify_options.skip: [overfit, causality]
verify_options.time_dim: -1
