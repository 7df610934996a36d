file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT manual.cpp
  COMMAND python -B ${CMAKE_CURRENT_SOURCE_DIR}/extract.py manual.cpp
  DEPENDS extract.py pages.py ${PROJECT_SOURCE_DIR}/README.md ${pages})
add_executable(manual manual.cpp)
fulgur_compile_test(manual)
# A page may convert as users do, show a variable and leave it unused, or hide an earlier one.
target_compile_options(manual PRIVATE -Wno-conversion -Wno-shadow -Wno-unused -Wno-unused-parameter)
foreach(component cli io mlflow onnx)
  target_link_libraries(manual PRIVATE $<TARGET_NAME_IF_EXISTS:fulgur::${component}>)
endforeach()

add_test(NAME manual_pages COMMAND python -B ${CMAKE_CURRENT_SOURCE_DIR}/check_pages.py)
add_test(NAME manual_programs
  COMMAND python -B ${CMAKE_CURRENT_SOURCE_DIR}/check_programs.py $<TARGET_FILE:manual>)
set_tests_properties(manual_programs PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)
