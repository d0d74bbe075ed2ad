#include "support/report.h"

#include <stdarg.h>
#include <stdio.h>

void report_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("fusec: error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
}
