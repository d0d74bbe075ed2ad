#include "passes/schedule/products.h"

void add_library_calls(Planner *planner) { (void)planner; }
Product *product_of_call(Planner *planner, const Sink *sink) {
  (void)planner;
  (void)sink;
  return NULL;
}
