# LibTorch's package warns when it finds no static kineto library, which shared builds hold inside
# libtorch_cpu. Fulgur links the `torch` target alone, so the search is answered in advance.
if(NOT DEFINED kineto_LIBRARY)
  set(kineto_LIBRARY torch)
endif()
find_package(Torch REQUIRED)
