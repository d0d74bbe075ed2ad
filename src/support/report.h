// Errors that point at no place in a source file.
#pragma once

// Prints `fusec: error: ...`.
void report_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
