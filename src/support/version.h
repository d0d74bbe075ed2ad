#pragma once

#define FUSEC_VERSION "0.1.0"
// Holds a generated file's helpers, so that the output of different versions links together.
#define FUSEC_NAMESPACE "fusec_0_1_0"
