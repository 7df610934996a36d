if(NOT TARGET fulgur::onnx OR NOT onnxruntime_FOUND)
  return()
endif()

add_library(onnx_test_runtime OBJECT runtime/runtime.cpp)
fulgur_compile_test(onnx_test_runtime)
target_link_libraries(onnx_test_runtime
  PUBLIC onnxruntime::onnxruntime ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
target_link_libraries(onnx_tests PRIVATE fulgur::onnx onnx_test_runtime)

# For tools/onnx.
add_executable(onnx_models EXCLUDE_FROM_ALL models/main.cpp ${PROJECT_SOURCE_DIR}/examples/digits/digits.cpp)
fulgur_compile_test(onnx_models)
target_include_directories(onnx_models PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(onnx_models PRIVATE fulgur::onnx onnx_test_runtime)

add_test(NAME onnx_example
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_example $<TARGET_FILE:onnx_export> $<TARGET_FILE:onnx_serve>)
