# A program links the components whose headers it includes, and no others.
file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cc)
foreach(program IN LISTS programs)
  file(STRINGS ${program} components REGEX "^#include <fulgur/(cli|io|onnx)\\.h>")
  list(TRANSFORM components REPLACE ".*/(.*)\\.h>" "fulgur::\\1")
  if(fulgur::onnx IN_LIST components AND NOT TARGET fulgur::onnx)
    continue()
  endif()
  string(REGEX REPLACE "(.*)/(.*)\\.cc" "frozen_\\1_\\2" name ${program})
  add_executable(${name} ${program})
  fulgur_compile_test(${name})
  target_compile_options(${name} PRIVATE -w)
  target_link_libraries(${name} PRIVATE ${components})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:${name}>)
endforeach()

add_test(NAME frozen_unchanged COMMAND sha256sum --check --quiet SHA256SUMS
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
