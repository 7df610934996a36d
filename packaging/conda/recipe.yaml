# Built with: rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: fulgur
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  script:
    env:
      CMAKE_BUILD_PARALLEL_LEVEL: ${{ env.get("CMAKE_BUILD_PARALLEL_LEVEL", default="") }}
      CMAKE_CXX_COMPILER_LAUNCHER: ${{ env.get("CMAKE_CXX_COMPILER_LAUNCHER", default="") }}
    content:
      - >-
        cmake $CMAKE_ARGS -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2
        -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
        -DFULGUR_CLI=ON -DFULGUR_IO=ON -DFULGUR_KERNELS=ON -DFULGUR_MLFLOW=ON -DFULGUR_ONNX=ON
      - cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$CPU_COUNT}"
      - cmake --install build

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.25
    - ninja
  host:
    - libtorch 2.14.* cpu*
    - fmt
    - libcrc32c
    - libhwy
    - libiconv
    - nlohmann_json
    - zlib
    # fulgur::io
    - fast_float
    - libjpeg-turbo
    - libpng
    - libutf8proc
    # Later builds bring a GoogleTest of their own. Its CMake package asks for liblzma's headers.
    - minizip 4.0.9.*
    - liblzma-devel
    # fulgur::cli
    - cli11
    - ftxui >=6
    - yaml-cpp
    # fulgur::mlflow
    - libcurl
    # fulgur::onnx
    - libonnx
    - libprotobuf
  run:
    - libtorch * cpu*
  run_exports:
    - ${{ pin_subpackage('fulgur', upper_bound='x.x') }}

tests:
  - script:
      - fulgur --help

about:
  summary: The training framework for C++ on LibTorch
  license: Apache-2.0
  license_file: LICENSE
