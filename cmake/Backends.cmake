# The headers that LibTorch's Gloo and NCCL backends include, which only one file needs.
set(backends src/distributed/backends.cpp)

# The stand-in comes last in the search, so real Gloo headers win wherever there are any.
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT gloo_stand_in/gloo/${header}.h
    CONTENT "#include \"${PROJECT_SOURCE_DIR}/cmake/gloo_stand_in.h\"\n")
endforeach()
set_property(SOURCE ${backends}
  APPEND PROPERTY COMPILE_OPTIONS -idirafter${PROJECT_BINARY_DIR}/gloo_stand_in)

if(fulgur_cuda_wheel)
  fulgur_wheel_cuda_headers(folders)
  if(folders)
    list(TRANSFORM folders PREPEND -isystem)
    set_property(SOURCE ${backends} APPEND PROPERTY COMPILE_OPTIONS -DUSE_C10D_NCCL ${folders})
  endif()
endif()
