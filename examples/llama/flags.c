// `flags FOLDER BITS` prints fusec's flags for a model. The Makefile runs it.
#include <stdio.h>
#include <string.h>

#include "common.h"
#include "config.h"

int main(int count, char **words) {
  if (count != 3 || (strcmp(words[2], "4") != 0 && strcmp(words[2], "16") != 0)) fail("BITS must be 16 or 4");
  Config config = read_config(words[1]);
  puts(fusec_flags(&config, !strcmp(words[2], "4")));
  return 0;
}
