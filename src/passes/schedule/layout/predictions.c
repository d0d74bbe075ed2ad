#include "passes/schedule/layout/predictions.h"

#include "target/work.h"

const char *describe_prediction(Arena *arena, const Launch *launch) {
  const Forecast *longest = &launch->regions.items[0]->forecast;
  double launching = h100.launch_latency / 1000, microseconds = launching;
  bool is_typical = false;
  EACH(region, launch->regions) {
    const Forecast *forecast = &(*region)->forecast;
    microseconds += forecast->microseconds - launching;
    is_typical |= forecast->is_typical;
    if (forecast->microseconds > longest->microseconds) longest = forecast;
  }
  Text text = {.arena = arena};
  text_printf(&text, "%.1f us on an H100%s, bound by %s", microseconds, is_typical ? " at typical sizes" : "",
              longest->bound);
  if (longest->runner_up)
    text_printf(&text, "; the runner-up takes %.1f us: %s",
                microseconds + longest->runner_up_microseconds - longest->microseconds, longest->runner_up);
  return text_string(&text);
}
