# The libraries export the public namespace and the names of fulgur::detail that are listed here.
# The test `exports` checks the lists against the public headers.

# Declared by public headers, whose inline code may call them.
set(for_headers
  BatchIterator CountingMetric LogitGuesses MetricLink RankingMetric StateValue Totals add_averager
  csv::dialect_of csv::with_dialect findings_of leave_average_in_module loader_of may_refill_data
  request_provisional_stop require_a_label_each run_checkpointed run_of session_of size_to_split
  source_of split_at_random split_by_class training_position withdraw_provisional_stop)

# Shared by the core, the components and the fulgur tool.
set(for_components
  CheckpointFile File FileReplacement GivenValue MetricStore ModeGuard PortableRandom
  RandomStateGuard RunFolder Setting StandardDescriptorGuard WeightSets WeightsFile ZipArchive
  advise_option asks_for_help can_be_base character_length check_options checkpoint_at
  command_line_flags compact_number counted csv::Record csv::RecordReader csv_quoted decoded_text
  describe did_you_mean duration_text entries exit_status_of fail_damaged find_placement
  fit_settings flattened has_live_terminal help_text identical is_formula join_names lower_case
  make_folders map_names metric_text metrics_in named_checkpoint named_weights overall_checksum
  overwrite packed parse_subcommand pick_checkpoint print_out print_styled printable printable_line
  read_weights rename_weights replace_file replay::Call replay::Interception replay::can_intercept
  scratch_file seal_storage short_path speaking_rank split_command_line states_of_type
  stored_checksum stroke_of styled table take_as_utf8 take_character text_width to_svg to_yaml trim
  unify_line_ends unseal_storage valid_utf8 versions_in weight_checksum weights_in_folder
  write_weights xml_text)

# The unit tests, the fuzzers and the benchmark's hand-tuned loop reach these.
set(for_tests
  BlockCache C10dGroup KernelScope ManagedOptimizer PageHeap ScratchFolder StateDict
  exif_orientation find_non_finite_gradient has_nccl kernels listen_on_loopback meet read_weight
  replay)

set(names ${for_headers} ${for_components})
if(FULGUR_DEVELOPER OR fulgur_has_tests)
  list(APPEND names ${for_tests})
endif()

# Names are matched in their mangled form, in which each part follows its length. The first two
# patterns are all that does not begin with "6detail".
set(patterns "[0-57-9a-z]" "6[A-Za-ce-z]")
foreach(name IN LISTS names)
  set(mangled 6detail)
  string(REPLACE "::" ";" parts ${name})
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND mangled ${length}${part})
  endforeach()
  list(APPEND patterns ${mangled})
endforeach()

set(script "")
# Functions and variables; qualified members; type information and virtual tables; thunks.
foreach(prefix _ZN _ZN[KOR] _ZNKR _ZT[ISTV]N _ZT[hv]*_N _ZT[hv]*_NK)
  list(TRANSFORM patterns REPLACE ".+" "  ${prefix}6fulgur\\0*" OUTPUT_VARIABLE lines)
  list(JOIN lines ";\n" lines)
  string(APPEND script "${lines};\n")
endforeach()
set(script_file ${PROJECT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${script_file} CONTENT "{\nglobal:\n${script}local: *;\n};\n")

set(libraries ${fulgur_targets})
list(REMOVE_ITEM libraries fulgur_tool)
set_property(TARGET ${libraries} APPEND PROPERTY LINK_OPTIONS "LINKER:--version-script=${script_file}")
set_property(TARGET ${libraries} APPEND PROPERTY LINK_DEPENDS ${script_file})
