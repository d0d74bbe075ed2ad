// The limits that keep a faulty program from exhausting time, memory or the stack. docs/language.md lists them.
#pragma once

enum {
  MAX_SOURCE_BYTES = 4 << 20, // of a file and its imports together
  MAX_FILES = 256,
  MAX_FUSIONS = 1000,
  MAX_PARAMETERS = 8192,
  MAX_BRACKET_DEPTH = 1000,
  MAX_NESTING = 2500, // of expressions, blocks and calls, counted through inlining
  MAX_INLINE_DEPTH = 200,
  MAX_SIZE_DEPTH = 20000, // of one expression on the host
  MAX_SEQUENCE = 100000,  // the items of a tuple, and so the iterations of a loop
  MAX_PIECES = 1024,      // of cat, stack, split, chunk, unbind and topk
  MAX_TENSORS = 100000,   // in one fusion
  MAX_REDUCTIONS = 5000,  // in one fusion, with its scans and products
  MAX_WORK = 4000000,     // steps of evaluation, for a file and its imports together
};
