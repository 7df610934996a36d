find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fulgur_program(bench ${sources})
target_link_libraries(bench PRIVATE nlohmann_json::nlohmann_json)
# The hand-tuned loop borrows Fulgur's tricks.
target_include_directories(bench PRIVATE ${PROJECT_SOURCE_DIR}/src)

fulgur_program(bench_saving saving/main.cpp step_timer.cpp)
add_dependencies(bench bench_saving)

fulgur_program(bench_activations activations/main.cpp)
