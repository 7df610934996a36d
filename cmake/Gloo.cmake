# The stand-in comes last in the search, so real Gloo headers win wherever there are any.
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT gloo_stand_in/gloo/${header}.h
    CONTENT "#include \"${PROJECT_SOURCE_DIR}/cmake/gloo_stand_in.h\"\n")
endforeach()
set_property(SOURCE src/distributed/backends.cpp
  APPEND PROPERTY COMPILE_OPTIONS -idirafter${PROJECT_BINARY_DIR}/gloo_stand_in)
