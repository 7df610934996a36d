# Each folder with a main.cpp is one program, named after the folder. It links the components whose
# headers that file includes.
file(GLOB mains CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */main.cpp)
list(TRANSFORM mains REPLACE "/.*" "" OUTPUT_VARIABLE examples)
foreach(example IN LISTS examples)
  file(GLOB sources CONFIGURE_DEPENDS ${example}/*.cpp)
  fulgur_program(${example} ${sources})
  file(STRINGS ${example}/main.cpp components REGEX "^#include <fulgur/(cli|io)\\.h>")
  list(TRANSFORM components REPLACE ".*/(.*)\\.h>" "fulgur::\\1")
  target_link_libraries(${example} PRIVATE ${components})
endforeach()

find_package(ZLIB REQUIRED)
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)
target_sources(fine_tune PRIVATE digits/digits.cpp)
