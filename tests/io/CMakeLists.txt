target_link_libraries(io_tests PRIVATE fulgur::io JPEG::JPEG ZLIB::ZLIB)
add_dependencies(io_tests images)

# For tests/interchange/check_numpy.py.
fulgur_program(numpy_peer peer/main.cpp)
target_link_libraries(numpy_peer PRIVATE fulgur::io)
set_target_properties(numpy_peer PROPERTIES EXCLUDE_FROM_ALL ON)
