// The export to ONNX, which is the component fulgur::onnx.
#pragma once

#include "fulgur/onnx/export.h"
